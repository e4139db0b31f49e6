#include "replay/suggest.hpp"

#include <fmt/core.h>

#include <boost/unordered/unordered_flat_set.hpp>
#include <charconv>
#include <cmath>

#include "base/text.hpp"
#include "policy/rate.hpp"
#include "replay/input_stats.hpp"
#include "replay/logs/times.hpp"
#include "replay/peak_tracker.hpp"
#include "replay/simulator.hpp"

namespace penstock::replay {
namespace {

using Subject = PeakTracker::Subject;

constexpr std::size_t outliers_named = 20;
constexpr std::int64_t millionths = 1'000'000;
constexpr std::array<std::string_view, PeakTracker::windows.size()> window_names{"10s", "min", "hour"};

// In millionths.
Result<std::int64_t> parse_share(std::string_view text) {
  const std::string_view digits = trim(text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0)));
  double percent = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), percent, std::chars_format::fixed);
  if (error != std::errc() || end != digits.end() || !std::isfinite(percent) || percent <= 1 ||
      percent > 100) {
    return Error{
        "bad_share",
        fmt::format("--share is {}; give a percentage above 1 and up to 100, such as 99.5", quote(text))};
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
struct Numbers {
  std::array<std::size_t, 2> window{};
  std::array<std::int64_t, 2> count{};

  [[nodiscard]] bool stop(const Subject& subject) const {
    return subject.peak.at(window[0]) > count[0] || subject.peak.at(window[1]) > count[1];
  }

  [[nodiscard]] std::string rate(std::size_t which, std::int64_t of) const {
    return fmt::format("{}/{}", of, window_names.at(window.at(which)));
  }
};

// Each limit may refuse the same number of top subjects, with at most `may_stop` refused in all.
Numbers choose_numbers(const std::deque<Subject>& subjects, std::size_t first_window, std::size_t may_stop) {
  Numbers numbers{.window = {first_window, first_window + 1}};
  std::array<std::vector<std::int64_t>, 2> peaks;
  for (std::size_t i = 0; i < peaks.size(); ++i) {
    std::ranges::transform(subjects, std::back_inserter(peaks.at(i)),
                           [&](const Subject& s) { return s.peak.at(numbers.window.at(i)); });
    std::ranges::sort(peaks.at(i), std::greater{});
  }
  const auto at_rank = [&](std::size_t rank) {
    numbers.count = {rounded_up(peaks[0][rank]), rounded_up(peaks[1][rank])};
    return std::cmp_less_equal(
        std::ranges::count_if(subjects, [&](const Subject& s) { return numbers.stop(s); }), may_stop);
  };
  std::size_t fits = 0;
  for (std::size_t too_many = std::min(may_stop + 1, subjects.size()); too_many - fits > 1;) {
    const std::size_t middle = fits + (too_many - fits) / 2;
    (at_rank(middle) ? fits : too_many) = middle;
  }
  at_rank(fits);
  return numbers;
}

// What says who a subject is. A field that is a header becomes the attribute's source.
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

std::string subject_lines(const SuggestOptions& options) {
  return fmt::format("    per: \"{}\"\n{}", options.per, options.per == "ip" ? "" : "    fallback: ip\n");
}

std::string policy_text(const Input& input, const SuggestOptions& options, const Numbers& numbers,
                        const std::optional<algorithms::Rule>& capacity) {
  std::string text = attributes_section(input, options) + "policies:\n  default:\n" + subject_lines(options) +
                     "    limits:\n";
  for (std::size_t i = 0; i < 2; ++i) {
    const bool slides = numbers.window.at(i) + 1 < PeakTracker::windows.size();
    text +=
        fmt::format("      # The most that a subject may send {}.\n      {}: {{rate: {}, algorithm: {}}}\n",
                    i == 0 ? "in a burst" : "over time", i == 0 ? "peak" : "sustained",
                    numbers.rate(i, numbers.count.at(i)), slides ? "sliding_log" : "fixed_window");
  }
  if (capacity) {
    text += fmt::format(
        "  capacity:\n    per: global\n    limits:\n      # What the backend sustains: no window ever holds "
        "more.\n"
        "      total: {{rate: {}/{}, algorithm: sliding_log}}\n",
        capacity->count, policy::format_duration(capacity->window));
  }
  return text +
         fmt::format("\nroutes:\n  - {{match: /**, policies: [default{}]}}\n", capacity ? ", capacity" : "");
}

std::string describe_outliers(const std::deque<Subject>& subjects, const Numbers& numbers) {
  std::vector<const Subject*> outliers;
  for (const Subject& subject : subjects) {
    if (numbers.stop(subject)) {
      outliers.push_back(&subject);
    }
  }
  std::ranges::stable_sort(outliers, std::greater{}, [&](const Subject* subject) {
    const auto excess = [&](std::size_t i) {
      return static_cast<double>(subject->peak.at(numbers.window.at(i))) /
             static_cast<double>(numbers.count.at(i));
    };
    return std::max(excess(0), excess(1));
  });
  std::string text =
      outliers.empty() ? "" : "#\n# The outliers that it would stop, with the most that each sent:\n";
  for (const Subject* subject : std::span(outliers).first(std::min(outliers.size(), outliers_named))) {
    text += fmt::format("#   {:<40} {:>12} {:>14}\n", printable(subject->name, 200),
                        numbers.rate(0, subject->peak.at(numbers.window[0])),
                        numbers.rate(1, subject->peak.at(numbers.window[1])));
  }
  return text + (outliers.size() > outliers_named
                     ? fmt::format("#   and {} more\n",
                                   with_commas(std::ssize(outliers) - std::int64_t{outliers_named}))
                     : "");
}

// Passes each request's subject and time to `visit`, which may end the pass with an error.
template <typename Visit>
Result<InputStats> read_requests(const Input& input, const config::Config& config, Visit visit) {
  const std::array sets{config.policies.get()};
  const FieldMap wanted(sets, input.fields);
  Result<LogReader> reader = LogReader::open(input, wanted, false);
  const Result<std::unique_ptr<Simulator>> simulator = Simulator::open(config, wanted);
  if (!reader || !simulator) {
    return reader ? simulator.error() : reader.error();
  }
  InputStats stats;
  for (Result<const Record*> record = reader->next(); !record || *record != nullptr;
       record = reader->next()) {
    if (!record) {
      return record.error();
    }
    if ((*record)->kind == Record::Kind::no_request) {
      continue;
    }
    if ((*record)->kind == Record::Kind::check) {
      return Error{"bad_log",
                   reader->place() + ": this is no line of an access log, and suggest reads only those"};
    }
    if (const std::optional<Error> fault = (*simulator)->prepare(**record)) {
      stats.record_error(*reader, *fault);
      continue;
    }
    stats.note_time((*simulator)->job().transaction().time.value_or(Instant{}));
    if (std::optional<Error> error = visit(**simulator, stats.latest)) {
      return *std::move(error);
    }
  }
  const std::optional<Error> error = stats.error_if_empty() ? stats.error_if_empty() : reader->find_unread();
  return error ? Result<InputStats>(*error) : stats;
}

// Runs the policy in a second pass.
Result<std::size_t> count_refused(const Input& input, const std::string& policy_file) {
  const Result<config::Config> config =
      config::load_text(policy_file, "the suggestion", {.listening = false});
  if (!config) {
    return config.error();
  }
  const KeyedHasher hasher;
  boost::unordered_flat_set<std::uint64_t> refused;
  const Result<InputStats> stats = read_requests(input, *config, [&](Simulator& simulator, Instant /*time*/) {
    std::optional<Error> error = simulator.decide(true);
    if (const engine::Job& job = simulator.job(); !job.verdict.allowed()) {
      refused.insert(hasher(job.transaction().limits[0].key.subject()).low);
    }
    return error;
  });
  return stats ? Result<std::size_t>(refused.size()) : stats.error();
}

std::string describe_promise(const InputStats& stats, std::int64_t requests, std::size_t subjects,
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
  return text + (stats.unreadable > 0
                     ? fmt::format("# {} lines could not be read.\n", with_commas(stats.unreadable))
                     : "");
}

}  // namespace

Result<Suggestion> suggest(const Input& input, const SuggestOptions& options) {
  const Result<std::int64_t> share = parse_share(options.share);
  const Result<algorithms::Rule> rate =
      policy::parse_rate(options.capacity.value_or("1/s"), Algorithm::sliding_log);
  if (!share || !rate) {
    return share ? Error{rate.error().code, "--capacity: " + rate.error().message} : share.error();
  }
  if (rate->count == 0 || !is_word(options.per, "_-.") || options.per == "global") {
    return Error{"bad_request", rate->count == 0
                                    ? "--capacity is 0; give the rate that the backend sustains"
                                    : fmt::format("--per is {}; name one attribute, such as ip or tenant",
                                                  quote(options.per))};
  }
  const std::optional<algorithms::Rule> capacity = options.capacity ? std::optional{*rate} : std::nullopt;
  const Result<config::Config> probe = config::load_text(
      policy_text(input, options, {.window = {0, 1}, .count = {1, 1}}, {}), "--per", {.listening = false});
  if (!probe) {
    return probe.error();
  }
  PeakTracker peak_tracker(capacity);
  std::int64_t requests = 0;
  bool found_attribute = options.per == "ip";
  const Result<InputStats> stats =
      read_requests(input, *probe, [&](const Simulator& simulator, Instant time) -> std::optional<Error> {
        const std::string_view subject = simulator.job().transaction().limits[0].key.subject();
        ++requests;
        found_attribute = found_attribute || !subject.starts_with("ip=");
        if (!peak_tracker.add(subject, time)) {
          return Error{"too_large", "the log has over 20 million subjects; give a shorter one"};
        }
        return std::nullopt;
      });
  if (!stats || !found_attribute) {
    return !stats ? stats.error()
                  : Error{"bad_field",
                          fmt::format(
                              "no request has the attribute '{0}'; say where it is with --field {0}=NAME",
                              options.per)};
  }
  const std::deque<Subject>& subjects = peak_tracker.subjects();
  const auto may_stop = static_cast<std::size_t>(std::ssize(subjects) * (millionths - *share) / millionths);
  const Numbers numbers = choose_numbers(
      subjects, stats->latest - stats->earliest < PeakTracker::windows.back() ? 0 : 1, may_stop);
  const std::string policy_file = policy_text(input, options, numbers, capacity);

  // Peaks ignore the load that refusals remove, and how late lines are decided.
  Result<std::size_t> touched =
      static_cast<std::size_t>(std::ranges::count_if(subjects, [&](const Subject& subject) {
        return numbers.stop(subject) || subject.sent_during_overload;
      }));
  const bool crowded = capacity && peak_tracker.total_peak() > capacity->count;
  if ((crowded || stats->late > 0) && input.can_be_read_again()) {
    touched = count_refused(input, policy_file);
  }
  if (!touched) {
    return touched.error();
  }
  std::string head = describe_promise(*stats, requests, subjects.size(), *touched);
  if (capacity) {
    head +=
        fmt::format("# All together sent up to {}/{}, which is {} the capacity.\n", peak_tracker.total_peak(),
                    policy::format_duration(capacity->window), crowded ? "above" : "within");
  }
  if (*touched > may_stop) {
    head += fmt::format("# That misses the {}% that was asked for{}.\n", static_cast<double>(*share) / 10'000,
                        crowded ? ", since the capacity refuses whoever comes in a crowd" : "");
  }
  return Suggestion{.policy_file = head + describe_outliers(subjects, numbers) + '\n' + policy_file,
                    .faults = stats->first_errors};
}

}  // namespace penstock::replay
