#include "replay/suggest.hpp"

#include <charconv>
#include <cmath>
#include <functional>

#include "base/error.hpp"
#include "base/text.hpp"
#include "policy/rate.hpp"
#include "replay/input_stats.hpp"
#include "replay/simulator.hpp"
#include "replay/suggest/coverage.hpp"
#include "replay/suggest/outliers.hpp"
#include "replay/suggest/policy_file.hpp"

namespace penstock::replay {
namespace {

// `check` warns of a longer sliding log.
constexpr std::int64_t max_sliding_log_count = 10'000;

// The peaks of fewer subjects say little about the next one's.
constexpr std::size_t min_subjects = 20;

// Reads a percentage from 0 to `most`, and returns it in millionths.
std::optional<std::int64_t> parse_percent(std::string_view text, double most) {
  text = trim(text);
  const std::string_view digits = trim(text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0)));
  double percent = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), percent, std::chars_format::fixed);
  if (error != std::errc() || end != digits.end() || !std::isfinite(percent) || percent < 0 ||
      percent > most) {
    return std::nullopt;
  }
  return std::llround(percent * 10'000);
}

Result<LimitGoals> parse_goals(const SuggestOptions& options) {
  // A value up to 1 is most likely a fraction, such as 0.995 or 0.5, where a percentage was meant.
  constexpr std::int64_t one_percent = million / 100;
  const std::optional<std::int64_t> share = parse_percent(options.share, 100);
  if (!share || *share <= one_percent) {
    return make_error("bad_share", "--share is {}; give a percentage above 1 and up to 100, such as 99.5",
                      quote(options.share));
  }
  const std::optional<std::int64_t> headroom = parse_percent(options.headroom, 1000);
  if (!headroom || (*headroom > 0 && *headroom < one_percent)) {
    return make_error("bad_request", "--headroom is {}; give 0, or a percentage from 1 to 1000, such as 50",
                      quote(options.headroom));
  }
  return LimitGoals{.share = *share, .headroom = *headroom, .hourly = false};
}

Result<algorithms::Rule> parse_capacity(std::string_view text) {
  Result<algorithms::Rule> rate = policy::parse_rate(text, Algorithm::sliding_log);
  if (!rate) {
    return Error{rate.error().code, "--capacity: " + rate.error().message};
  }
  if (rate->count == 0) {
    return Error{"bad_request", "--capacity is 0; give the rate that the backend sustains"};
  }
  return rate->count > max_sliding_log_count ? policy::parse_rate(text, Algorithm::sliding_counter) : rate;
}

// Returns the header that --field names for the attribute, or nothing.
std::string header_of(const std::string& attribute, const Input& input) {
  const auto field = input.fields.find(attribute);
  const std::string name = field == input.fields.end() ? "" : normal_name(field->second);
  std::string header = name.starts_with("http_") && is_word(name, "_") ? name.substr(5) : "";
  std::ranges::replace(header, '_', '-');
  return header;
}

// Returns a file with every route and policy that could be proposed. The first pass resolves each request
// under it, so requests are classified by the same code that will match the suggestion's routes.
Result<PolicyFile> make_probe(const Input& input, const SuggestOptions& options) {
  if (!is_word(options.per, "_-.") || options.per == "global") {
    return make_error("bad_request", "--per is {}; name one attribute, such as ip or tenant",
                      quote(options.per));
  }
  PolicyFile probe{.per = options.per, .header = header_of(options.per, input), .capacity = std::nullopt};
  probe.lacks_addresses = options.per != "ip";
  for (const PolicyKind kind : {default_kind, static_kind, login_kind}) {
    probe.policies.push_back({.kind = kind, .limits = {{}}});
  }
  if (options.per == "path" || options.per == "host" || (options.per != "ip" && !probe.header.empty())) {
    probe.policies.push_back({.kind = perimeter_kind, .limits = {{}}});
  }
  return probe;
}

// Prepares each request under a policy file, and passes the simulator to `visit`, which may end the pass with
// an error.
template <typename Visit>
Result<InputStats> read_requests(const Input& input, const PolicyFile& file, Visit visit) {
  ASSIGN_OR_RETURN(const config::Config config,
                   config::load_text(file.text(), "--per", {.listening = false}));
  const std::array sets{config.policies.get()};
  const FieldMap field_map(sets, input.fields);
  ASSIGN_OR_RETURN(LogReader reader, LogReader::open(input, field_map, false));
  ASSIGN_OR_RETURN(const std::unique_ptr<Simulator> simulator, Simulator::open(config, field_map));
  InputStats stats;
  while (true) {
    ASSIGN_OR_RETURN(const Record* const record, reader.next());
    if (record == nullptr) {
      RETURN_IF_ERROR(stats.final_error(reader));
      return stats;
    }
    if (record->kind == Record::Kind::no_request) {
      continue;
    }
    if (record->kind == Record::Kind::check) {
      return Error{"bad_log",
                   reader.place() + ": this is no line of an access log, and suggest reads only those"};
    }
    if (const std::optional<Error> error = simulator->prepare(*record)) {
      stats.record_error(reader, *error);
      continue;
    }
    stats.note_time(record->time);
    RETURN_IF_ERROR(visit(*simulator, *record));
  }
}

// What the first pass learns from the requests.
struct Traffic {
  std::optional<Error> add(const Simulator& simulator, const Record& record) {
    coverage.add(record.time);
    has_paths = has_paths || !record.values[target_slot].empty();
    lacks_addresses = lacks_addresses || record.values[client_slot].empty();
    const policy::Matches& routes = simulator.routes();
    for (const policy::Route* route : {routes.first, routes.second, routes.third}) {
      if (route != nullptr) {
        ++route_requests[static_cast<std::size_t>(route - simulator.policies().routes.all().data())];
      }
    }
    std::optional<SubjectId> subject;
    for (const store::LimitRequest& limit : simulator.job().transaction().limits) {
      const auto kind =
          static_cast<PolicyKind>(std::ranges::find(policy_templates, limit.policy, &PolicyTemplate::name) -
                                  policy_templates.begin());
      has_other_subjects = has_other_subjects || !limit.key.subject().starts_with("ip=");
      subject = peaks.add(kind, limit.key.subject(), record.time);
      if (!subject) {
        return Error{"too_large",
                     "the log has over 20 million subjects, counting each once for each policy; give a "
                     "shorter one"};
      }
    }
    if (total && total->add(record.time) && subject) {
      sent_during_overload.add(*subject);
    }
    return std::nullopt;
  }

  PeakTracker peaks;
  Coverage coverage;
  std::optional<TotalTracker> total;
  SubjectSet sent_during_overload;
  std::vector<std::int64_t> route_requests = std::vector<std::int64_t>(route_templates().size());
  bool has_paths = false;
  bool lacks_addresses = false;
  bool has_other_subjects = false;  // Some request was counted by the attribute, not by its address.
};

// Runs the file in a second pass. A refusal by the capacity goes to the subject of the request's route. That
// is the last limit's, since the resolver adds the `always` policies first and the file's last route takes
// every request. Only a login without an address has no such limit: the tracker then does not find the last
// limit's subject, which is `global`, and nobody is named.
Result<SubjectSet> replay_refusals(const Input& input, const PolicyFile& file, const PeakTracker& peaks) {
  SubjectSet refused;
  const auto decide = [&](Simulator& simulator, const Record& /*record*/) {
    std::optional<Error> error = simulator.decide(true);
    if (const engine::Verdict& verdict = simulator.job().verdict;
        !verdict.allowed() && verdict.binding != nullptr) {
      const engine::LimitVerdict& limit =
          verdict.binding->request->policy == capacity_policy ? verdict.limits.back() : *verdict.binding;
      if (const std::optional<SubjectId> subject = peaks.find(limit.request->key.subject())) {
        refused.add(*subject);
      }
    }
    return error;
  };
  const Result<InputStats> stats = read_requests(input, file, decide);
  return stats ? Result<SubjectSet>(std::move(refused)) : stats.error();
}

std::vector<std::string> warnings_about_log(const Traffic& traffic, const InputStats& stats) {
  std::vector<std::string> warnings = stats.warnings;
  std::ranges::copy(traffic.coverage.warnings(), std::back_inserter(warnings));
  if (stats.unreadable > 0) {
    warnings.push_back(
        fmt::format("{} of the log's lines could not be read.", with_commas(stats.unreadable)));
  }
  if (stats.late > 0) {
    warnings.push_back(
        fmt::format("{} of the log's lines came too far out of order to be sorted, which distorts the peaks. "
                    "Sort the log, "
                    "or give each server's log as a file of its own.",
                    with_commas(stats.late)));
  }
  if (!traffic.has_paths) {
    warnings.emplace_back(
        "No request had a path, so static files and logins cannot be told from the rest. If the log holds "
        "it, "
        "say where: --field path=NAME.");
  }
  return warnings;
}

std::string describe_skew(const SuggestedPolicy& policy, const Skew& skew, const PeakTracker& peaks) {
  const auto entry =
      std::ranges::find(peaks.entries(policy.kind), skew.peak,
                        [&](const PeakTracker::Entry& one) { return one.peak.at(skew.window); });
  return fmt::format(
      "Policy '{}' makes room for the {} of {}, though all but {} of its {} subjects stayed within {}. If "
      "that "
      "was abuse, give a lower --share, or set the limits by hand.",
      policy_templates.at(policy.kind).name, rate_text(skew.peak, policy.kind, skew.window),
      printable(peaks.subjects()[entry->subject]), with_commas(static_cast<std::int64_t>(skew.far_subjects)),
      with_commas(static_cast<std::int64_t>(policy.subjects)),
      rate_text(skew.rest_peak, policy.kind, skew.window));
}

void add_warnings_about_logins(std::vector<std::string>& warnings, const SuggestedPolicy& policy) {
  const SuggestedLimit& limit = policy.limits.front();
  if (limit.baseline > plausible_logins) {
    warnings.push_back(fmt::format(
        "The login limit makes room for {}, which is more than a person sends. If that was password "
        "guessing, lower the limit.",
        rate_text(limit.baseline, login_kind, limit.window)));
  }
  if (policy.subjects >= min_subjects_for_median && 2 * limit.above_baseline > policy.subjects) {
    warnings.push_back(
        fmt::format("The login limit takes {} of the {} addresses that log in for password guessers. If they "
                    "are your own "
                    "clients, raise the limit.",
                    with_commas(static_cast<std::int64_t>(limit.above_baseline)),
                    with_commas(static_cast<std::int64_t>(policy.subjects))));
  }
}

void add_warnings_about_limits(std::vector<std::string>& warnings, const PolicyFile& file,
                               const Traffic& traffic, const LimitGoals& goals) {
  // A log of few requests already has a warning that covers every number.
  const bool has_enough = traffic.coverage.requests() >= Coverage::min_requests;
  for (const SuggestedPolicy& policy : file.policies) {
    if (has_enough && policy.subjects < min_subjects) {
      warnings.push_back(fmt::format(
          "Policy '{}' met only {} subject{}, too few to support its numbers. Check them by hand.",
          policy_templates.at(policy.kind).name, policy.subjects, policy.subjects == 1 ? "" : "s"));
    }
    if (policy.skew) {
      warnings.push_back(describe_skew(policy, *policy.skew, traffic.peaks));
    }
    if (policy.kind == login_kind) {
      add_warnings_about_logins(warnings, policy);
    }
  }
  if (const std::size_t subjects = traffic.peaks.subjects().size();
      has_enough && goals.share < million && goals.max_refused(subjects) == 0) {
    warnings.push_back(fmt::format(
        "The log has too few subjects for a share of {} to set any aside, so the limits make room for the "
        "heaviest, even an abusive one. Give a longer log, or a lower --share.",
        percent_text(goals.share)));
  }
}

// Says why a file refuses more subjects than the share allows.
std::string_view miss_cause(const PolicyFile& file, bool overloaded) {
  if (overloaded) {
    return "the capacity refuses whoever comes in a crowd";
  }
  return file.has(login_kind) ? "the login limit stops whoever seems to guess passwords"
                              : "lines came out of order";
}

std::string describe_result(const InputStats& stats, const Traffic& traffic, std::size_t refused) {
  const std::size_t subjects = traffic.peaks.subjects().size();
  // Rounding down never overstates the share.
  const std::size_t untouched = subjects == 0 ? 10'000 : 10'000 * (subjects - refused) / subjects;
  return fmt::format(
      "# Suggested from {} request{}, {} to {}.\n"
      "# On that traffic it refuses at most {} of {} subjects, and leaves {} untouched.\n{}",
      with_commas(traffic.coverage.requests()), traffic.coverage.requests() == 1 ? "" : "s",
      format_time(stats.earliest), format_time(stats.latest), with_commas(static_cast<std::int64_t>(refused)),
      with_commas(static_cast<std::int64_t>(subjects)),
      percent_text(100 * static_cast<std::int64_t>(untouched)),
      refused > 0 ? "# The end of this file names them.\n" : "");
}

}  // namespace

Result<Suggestion> suggest(const Input& input, const SuggestOptions& options) {
  ASSIGN_OR_RETURN(LimitGoals goals, parse_goals(options));
  ASSIGN_OR_RETURN(const PolicyFile probe, make_probe(input, options));
  PolicyFile file = probe;
  Traffic traffic;
  if (options.capacity) {
    ASSIGN_OR_RETURN(const algorithms::Rule capacity, parse_capacity(*options.capacity));
    file.capacity = capacity;
    traffic.total.emplace(capacity);
  }
  ASSIGN_OR_RETURN(const InputStats stats,
                   read_requests(input, probe, std::bind_front(&Traffic::add, &traffic)));
  if (options.per != "ip" && !traffic.has_other_subjects) {
    return make_error("bad_field",
                      "no request has the attribute '{0}'; say where it is with --field {0}=NAME",
                      options.per);
  }
  goals.hourly = traffic.coverage.supports_hourly_limit();
  file.policies = choose_limits(traffic.peaks, goals);
  file.headroom = goals.headroom;
  file.route_requests = traffic.route_requests;
  file.lacks_addresses = traffic.lacks_addresses;

  // Peaks ignore the load that the capacity's refusals remove, and what a store forgets before a late line.
  SubjectSet refused = traffic.sent_during_overload;
  add_outliers(refused, traffic.peaks, file.policies);
  const bool overloaded = traffic.total && traffic.total->was_overloaded();
  if ((overloaded || stats.late > 0) && input.can_be_read_again()) {
    ASSIGN_OR_RETURN(refused, replay_refusals(input, file, traffic.peaks));
  }

  std::vector<std::string> warnings = warnings_about_log(traffic, stats);
  add_warnings_about_limits(warnings, file, traffic, goals);
  std::string head = describe_result(stats, traffic, refused.size());
  head += fmt::format("# Each limit per subject leaves at least {} of headroom above what was seen.\n",
                      percent_text(goals.headroom));
  if (file.capacity && traffic.total) {
    head += fmt::format("# All together sent up to {}/{}, which is {} the capacity.\n", traffic.total->peak(),
                        policy::format_duration(file.capacity->window), overloaded ? "above" : "within");
  }
  if (refused.size() > goals.max_refused(traffic.peaks.subjects().size())) {
    head += comment(fmt::format("That misses the {} that was asked for, since {}.", percent_text(goals.share),
                                miss_cause(file, overloaded)));
  }
  for (const std::string& warning : warnings) {
    head += "#\n" + comment("Warning: " + printable(warning));
  }
  const std::string outliers = describe_outliers(
      refused, traffic.peaks, file.policies,
      overloaded ? "capacity/total: came in a crowd, which replay lists as global" : "lines out of order");
  return Suggestion{.policy_file = head + '\n' + file.text() + outliers,
                    .errors = stats.first_errors,
                    .warnings = std::move(warnings)};
}

}  // namespace penstock::replay
