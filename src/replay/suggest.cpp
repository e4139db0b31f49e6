#include "replay/suggest.hpp"

#include <boost/unordered/unordered_flat_set.hpp>
#include <charconv>
#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "policy/rate.hpp"
#include "replay/input_stats.hpp"
#include "replay/peak_tracker.hpp"
#include "replay/simulator.hpp"

namespace penstock::replay {
namespace {

using Subject = PeakTracker::Subject;

constexpr std::size_t outliers_named = 20;
constexpr std::int64_t millionths = 1'000'000;
constexpr std::array<std::string_view, PeakTracker::windows.size()> window_names{"10s", "min", "hour"};

// Reads a percentage, and returns it in millionths.
Result<std::int64_t> parse_share(std::string_view text) {
  const std::string_view digits = trim(text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0)));
  double percent = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), percent, std::chars_format::fixed);
  if (error != std::errc() || end != digits.end() || !std::isfinite(percent) || percent <= 1 ||
      percent > 100) {
    return make_error("bad_share", "--share is {}; give a percentage above 1 and up to 100, such as 99.5",
                      quote(text));
  }
  return std::llround(percent * 10'000);
}

// Rounds up to two significant digits.
std::int64_t rounded_up(std::int64_t count) {
  std::int64_t unit = 1;
  while (count > 100 * unit) {
    unit *= 10;
  }
  return (count + unit - 1) / unit * unit;
}

// The two limits, each with a PeakTracker window and a count.
struct Limits {
  std::array<std::size_t, 2> window{};
  std::array<std::int64_t, 2> count{};

  [[nodiscard]] bool refuse(const Subject& subject) const {
    return subject.peak.at(window[0]) > count[0] || subject.peak.at(window[1]) > count[1];
  }

  [[nodiscard]] std::string rate(std::size_t which, std::int64_t of) const {
    return fmt::format("{}/{}", of, window_names.at(window.at(which)));
  }
};

// Each limit may refuse the same number of top subjects, with at most `max_refused` refused in all.
Limits choose_limits(const std::deque<Subject>& subjects, std::size_t first_window, std::size_t max_refused) {
  Limits limits{.window = {first_window, first_window + 1}};
  std::array<std::vector<std::int64_t>, 2> peaks;
  for (std::size_t i = 0; i < peaks.size(); ++i) {
    std::ranges::transform(subjects, std::back_inserter(peaks.at(i)),
                           [&](const Subject& s) { return s.peak.at(limits.window.at(i)); });
    std::ranges::sort(peaks.at(i), std::greater{});
  }
  const auto at_rank = [&](std::size_t rank) {
    limits.count = {rounded_up(peaks[0][rank]), rounded_up(peaks[1][rank])};
    return std::cmp_less_equal(
        std::ranges::count_if(subjects, [&](const Subject& s) { return limits.refuse(s); }), max_refused);
  };
  std::size_t fits = 0;
  for (std::size_t too_many = std::min(max_refused + 1, subjects.size()); too_many - fits > 1;) {
    const std::size_t middle = fits + (too_many - fits) / 2;
    (at_rank(middle) ? fits : too_many) = middle;
  }
  at_rank(fits);
  return limits;
}

// Writes the part of the file that identifies a subject. A field that is a header becomes the attribute's
// source.
std::string attributes_section(const Input& input, const SuggestOptions& options) {
  const auto field = input.fields.find(options.per);
  const std::string name = field == input.fields.end() ? "" : normal_name(field->second);
  std::string header = name.starts_with("http_") && is_word(name, "_") ? name.substr(5) : "";
  std::ranges::replace(header, '_', '-');
  if (options.per == "ip") {
    return "# Behind a proxy or a CDN, list it under client_ip.trusted_proxies, or all its clients count as "
           "one.\n\n";
  }
  if (policy::PolicySet().attribute_ids.contains(options.per)) {
    return "";
  }
  if (header.empty()) {
    return fmt::format("# For the proxy or a gateway, say under attributes where a request carries '{}'.\n\n",
                       options.per);
  }
  return fmt::format(
      "attributes:\n  # Add trusted: true if the gateway sets this header, and a client cannot.\n"
      "  \"{}\": {{header: \"{}\"}}\n\n",
      options.per, header);
}

std::string policy_text(const Input& input, const SuggestOptions& options, const Limits& limits,
                        const std::optional<algorithms::Rule>& capacity) {
  std::string text =
      attributes_section(input, options) +
      fmt::format("policies:\n  default:\n    per: \"{}\"\n{}    on_store_error: local\n    limits:\n",
                  options.per, options.per == "ip" ? "" : "    fallback: ip\n");
  for (std::size_t i = 0; i < 2; ++i) {
    const bool slides = limits.window.at(i) + 1 < PeakTracker::windows.size();
    text +=
        fmt::format("      # The most that a subject may send {}.\n      {}: {{rate: {}, algorithm: {}}}\n",
                    i == 0 ? "in a burst" : "over time", i == 0 ? "peak" : "sustained",
                    limits.rate(i, limits.count.at(i)), slides ? "sliding_log" : "fixed_window");
  }
  if (capacity) {
    text += fmt::format(
        "  capacity:\n    per: global\n    on_store_error: local\n    limits:\n      # What the backend "
        "sustains: no window ever holds "
        "more.\n"
        "      total: {{rate: {}/{}, algorithm: sliding_log}}\n",
        capacity->count, policy::format_duration(capacity->window));
  }
  return text +
         fmt::format("\nroutes:\n  - {{match: /**, policies: [default{}]}}\n", capacity ? ", capacity" : "");
}

std::string describe_outliers(const std::deque<Subject>& subjects, const Limits& limits) {
  std::vector<const Subject*> outliers;
  for (const Subject& subject : subjects) {
    if (limits.refuse(subject)) {
      outliers.push_back(&subject);
    }
  }
  std::ranges::stable_sort(outliers, std::greater{}, [&](const Subject* subject) {
    const auto excess = [&](std::size_t i) {
      return static_cast<double>(subject->peak.at(limits.window.at(i))) /
             static_cast<double>(limits.count.at(i));
    };
    return std::max(excess(0), excess(1));
  });
  std::string text =
      outliers.empty() ? "" : "#\n# The outliers that it would stop, with the most that each sent:\n";
  for (const Subject* subject : std::span(outliers).first(std::min(outliers.size(), outliers_named))) {
    text += fmt::format("#   {:<40} {:>12} {:>14}\n", printable(subject->name, 200),
                        limits.rate(0, subject->peak.at(limits.window[0])),
                        limits.rate(1, subject->peak.at(limits.window[1])));
  }
  if (outliers.size() > outliers_named) {
    text +=
        fmt::format("#   and {} more\n", with_commas(std::ssize(outliers) - std::int64_t{outliers_named}));
  }
  return text;
}

// Passes each request's subject and time to `visit`, which may end the pass with an error.
template <typename Visit>
Result<InputStats> read_requests(const Input& input, const config::Config& config, Visit visit) {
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
    stats.note_time(simulator->job().transaction().time.value_or(Instant{}));
    RETURN_IF_ERROR(visit(*simulator, stats.latest));
  }
}

// Runs the policy in a second pass.
Result<std::size_t> count_refused(const Input& input, const std::string& policy_file) {
  ASSIGN_OR_RETURN(const config::Config config,
                   config::load_text(policy_file, "the suggestion", {.listening = false}));
  const KeyedHasher hasher;
  boost::unordered_flat_set<std::uint64_t> refused;
  const Result<InputStats> stats = read_requests(input, config, [&](Simulator& simulator, Instant /*time*/) {
    std::optional<Error> error = simulator.decide(true);
    if (const engine::Job& job = simulator.job(); !job.verdict.allowed()) {
      refused.insert(hasher(job.transaction().limits[0].key.subject()).low);
    }
    return error;
  });
  return stats ? Result<std::size_t>(refused.size()) : stats.error();
}

std::string describe_coverage(const InputStats& stats, std::int64_t requests, std::size_t subjects,
                              std::size_t touched) {
  // Rounding down never overstates the share.
  const double untouched =
      std::floor(10'000.0 * static_cast<double>(subjects - touched) / static_cast<double>(subjects)) / 100;
  std::string text = fmt::format(
      "# Suggested from {} requests, {} to {}.\n"
      "# On that traffic it refuses at most {} of {} subjects, and leaves {}% untouched.\n",
      with_commas(requests), format_time(stats.earliest), format_time(stats.latest),
      with_commas(static_cast<std::int64_t>(touched)), with_commas(static_cast<std::int64_t>(subjects)),
      untouched);
  if (stats.latest - stats.earliest < std::chrono::hours{24}) {
    text += "# That is less than a day, so it may lack your busiest hour.\n";
  }
  if (stats.unreadable > 0) {
    text += fmt::format("# {} lines could not be read.\n", with_commas(stats.unreadable));
  }
  return text;
}

}  // namespace

Result<Suggestion> suggest(const Input& input, const SuggestOptions& options) {
  ASSIGN_OR_RETURN(const std::int64_t share, parse_share(options.share));
  const Result<algorithms::Rule> rate =
      policy::parse_rate(options.capacity.value_or("1/s"), Algorithm::sliding_log);
  if (!rate) {
    return Error{rate.error().code, "--capacity: " + rate.error().message};
  }
  if (rate->count == 0) {
    return Error{"bad_request", "--capacity is 0; give the rate that the backend sustains"};
  }
  if (!is_word(options.per, "_-.") || options.per == "global") {
    return make_error("bad_request", "--per is {}; name one attribute, such as ip or tenant",
                      quote(options.per));
  }
  const std::optional<algorithms::Rule> capacity = options.capacity ? std::optional{*rate} : std::nullopt;
  const std::string probe_file = policy_text(input, options, {.window = {0, 1}, .count = {1, 1}}, {});
  ASSIGN_OR_RETURN(const config::Config probe, config::load_text(probe_file, "--per", {.listening = false}));
  PeakTracker peak_tracker(capacity);
  std::int64_t requests = 0;
  bool found_attribute = options.per == "ip";
  const auto track = [&](const Simulator& simulator, Instant time) -> std::optional<Error> {
    const std::string_view subject = simulator.job().transaction().limits[0].key.subject();
    ++requests;
    found_attribute = found_attribute || !subject.starts_with("ip=");
    if (!peak_tracker.add(subject, time)) {
      return Error{"too_large", "the log has over 20 million subjects; give a shorter one"};
    }
    return std::nullopt;
  };
  ASSIGN_OR_RETURN(const InputStats stats, read_requests(input, probe, track));
  if (!found_attribute) {
    return make_error("bad_field",
                      "no request has the attribute '{0}'; say where it is with --field {0}=NAME",
                      options.per);
  }
  const std::deque<Subject>& subjects = peak_tracker.subjects();
  const auto max_refused = static_cast<std::size_t>(std::ssize(subjects) * (millionths - share) / millionths);
  const Limits limits = choose_limits(
      subjects, stats.latest - stats.earliest < PeakTracker::windows.back() ? 0 : 1, max_refused);
  const std::string policy_file = policy_text(input, options, limits, capacity);

  // Peaks ignore the load that refusals remove, and how late lines are decided.
  auto touched = static_cast<std::size_t>(std::ranges::count_if(subjects, [&](const Subject& subject) {
    return limits.refuse(subject) || subject.sent_during_overload;
  }));
  const bool overloaded = capacity && peak_tracker.total_peak() > capacity->count;
  if ((overloaded || stats.late > 0) && input.can_be_read_again()) {
    ASSIGN_OR_RETURN(touched, count_refused(input, policy_file));
  }
  std::string head = describe_coverage(stats, requests, subjects.size(), touched);
  if (capacity) {
    head +=
        fmt::format("# All together sent up to {}/{}, which is {} the capacity.\n", peak_tracker.total_peak(),
                    policy::format_duration(capacity->window), overloaded ? "above" : "within");
  }
  if (touched > max_refused) {
    head += fmt::format("# That misses the {}% that was asked for{}.\n", static_cast<double>(share) / 10'000,
                        overloaded ? ", since the capacity refuses whoever comes in a crowd" : "");
  }
  return Suggestion{.policy_file = head + describe_outliers(subjects, limits) + '\n' + policy_file,
                    .errors = stats.first_errors,
                    .warnings = {}};
}

}  // namespace penstock::replay
