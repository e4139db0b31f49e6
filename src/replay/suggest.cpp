#include "replay/suggest.hpp"

#include <fmt/core.h>

#include <boost/unordered/unordered_flat_set.hpp>
#include <charconv>
#include <cmath>

#include "base/text.hpp"
#include "policy/rate.hpp"
#include "replay/lane.hpp"
#include "replay/logs/times.hpp"
#include "replay/reading.hpp"
#include "replay/survey.hpp"

namespace penstock::replay {
namespace {

using Subject = Survey::Subject;

constexpr std::size_t outliers_named = 20;
constexpr std::int64_t millionths = 1'000'000;
constexpr std::array<std::string_view, Survey::windows.size()> window_names{"10s", "min", "hour"};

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

// Up, to two significant digits.
std::int64_t rounded_up(std::int64_t count) {
  std::int64_t unit = 1;
  while (count > 100 * unit) {
    unit *= 10;
  }
  return (count + unit - 1) / unit * unit;
}

// The two limits: which of the survey's windows each has, and its count.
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

// Each limit may stop the same number of the fastest subjects: as many as keeps all who are stopped within
// `may_stop`.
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
std::string attributes_section(const Input& input, const Wish& wish) {
  const auto field = input.fields.find(wish.per);
  const std::string name = field == input.fields.end() ? "" : normal_name(field->second);
  std::string header = name.starts_with("http_") && is_word(name, "_") ? name.substr(5) : "";
  std::ranges::replace(header, '_', '-');
  if (wish.per == "ip") {
    return "# Behind a proxy or a CDN, list it under client_ip.trusted_proxies, or all its clients count as "
           "one.\n\n";
  }
  if (policy::PolicySet().attribute_ids.contains(wish.per)) {
    return "";
  }
  if (header.empty()) {
    return fmt::format("# For the proxy or a gateway, say under attributes where a request carries '{}'.\n\n",
                       wish.per);
  }
  return fmt::format(
      "attributes:\n  # Add trusted: true if the gateway sets this header, and a client cannot.\n"
      "  \"{}\": {{header: \"{}\"}}\n\n",
      wish.per, header);
}

std::string subject_lines(const Wish& wish) {
  return fmt::format("    per: \"{}\"\n{}", wish.per, wish.per == "ip" ? "" : "    fallback: ip\n");
}

std::string policy_text(const Input& input, const Wish& wish, const Numbers& numbers,
                        const std::optional<algorithms::Rule>& capacity) {
  std::string text =
      attributes_section(input, wish) + "policies:\n  default:\n" + subject_lines(wish) + "    limits:\n";
  for (std::size_t i = 0; i < 2; ++i) {
    const bool slides = numbers.window.at(i) + 1 < Survey::windows.size();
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
Result<Reading> read_requests(const Input& input, const config::Config& config, Visit visit) {
  const std::array sets{config.policies.get()};
  const Wanted wanted(sets, input.fields);
  Result<Feed> feed = Feed::open(input, wanted, false);
  const Result<std::unique_ptr<Lane>> lane = Lane::open(config, wanted);
  if (!feed || !lane) {
    return feed ? lane.error() : feed.error();
  }
  Reading reading;
  for (Result<const Record*> record = feed->next(); !record || *record != nullptr; record = feed->next()) {
    if (!record) {
      return record.error();
    }
    if ((*record)->kind == Record::Kind::no_request) {
      continue;
    }
    if ((*record)->kind == Record::Kind::check) {
      return Error{"bad_log",
                   feed->place() + ": this is no line of an access log, and suggest reads only those"};
    }
    if (const std::optional<Error> fault = (*lane)->prepare(**record)) {
      reading.note_fault(*feed, *fault);
      continue;
    }
    reading.note_time((*lane)->job().bill.time.value_or(Instant{}));
    if (std::optional<Error> error = visit(**lane, reading.latest)) {
      return *std::move(error);
    }
  }
  const std::optional<Error> error = reading.emptiness() ? reading.emptiness() : feed->find_unread();
  return error ? Result<Reading>(*error) : reading;
}

// By a second pass, in which the policy really runs.
Result<std::size_t> count_refused(const Input& input, const std::string& policy_file) {
  const Result<config::Config> config =
      config::load_text(policy_file, "the suggestion", {.listening = false});
  if (!config) {
    return config.error();
  }
  const KeyedHasher hasher;
  boost::unordered_flat_set<std::uint64_t> refused;
  const Result<Reading> reading = read_requests(input, *config, [&](Lane& lane, Instant /*time*/) {
    std::optional<Error> error = lane.decide(true);
    if (const engine::Job& job = lane.job(); !job.verdict.allowed()) {
      refused.insert(hasher(job.bill.subject(job.bill.charges.front())).low);
    }
    return error;
  });
  return reading ? Result<std::size_t>(refused.size()) : reading.error();
}

std::string describe_promise(const Reading& reading, std::int64_t requests, std::size_t subjects,
                             std::size_t touched) {
  // Down, so that it never claims more than holds.
  const double untouched =
      std::floor(10'000.0 * static_cast<double>(subjects - touched) / static_cast<double>(subjects)) / 100;
  std::string text = fmt::format(
      "# Suggested from {} requests, {} to {}.\n"
      "# On that traffic it refuses at most {} of {} subjects, and leaves {}% untouched.\n",
      with_commas(requests), format_time(reading.earliest), format_time(reading.latest),
      with_commas(static_cast<std::int64_t>(touched)), with_commas(static_cast<std::int64_t>(subjects)),
      untouched);
  if (reading.latest - reading.earliest < std::chrono::hours{24}) {
    text += "# That is less than a day, so it may lack your busiest hour.\n";
  }
  return text + (reading.unreadable > 0
                     ? fmt::format("# {} lines could not be read.\n", with_commas(reading.unreadable))
                     : "");
}

}  // namespace

Result<Suggestion> suggest(const Input& input, const Wish& wish) {
  const Result<std::int64_t> share = parse_share(wish.share);
  const Result<algorithms::Rule> rate =
      policy::parse_rate(wish.capacity.value_or("1/s"), algorithms::Algorithm::sliding_log);
  if (!share || !rate) {
    return share ? Error{rate.error().code, "--capacity: " + rate.error().message} : share.error();
  }
  if (rate->count == 0 || !is_word(wish.per, "_-.") || wish.per == "global") {
    return Error{"bad_request",
                 rate->count == 0
                     ? "--capacity is 0; give the rate that the backend sustains"
                     : fmt::format("--per is {}; name one attribute, such as ip or tenant", quote(wish.per))};
  }
  const std::optional<algorithms::Rule> capacity = wish.capacity ? std::optional{*rate} : std::nullopt;
  const Result<config::Config> probe = config::load_text(
      policy_text(input, wish, {.window = {0, 1}, .count = {1, 1}}, {}), "--per", {.listening = false});
  if (!probe) {
    return probe.error();
  }
  Survey survey(capacity);
  std::int64_t requests = 0;
  bool found_attribute = wish.per == "ip";
  const Result<Reading> reading =
      read_requests(input, *probe, [&](const Lane& lane, Instant time) -> std::optional<Error> {
        const std::string_view subject = lane.job().bill.subject(lane.job().bill.charges.front());
        ++requests;
        found_attribute = found_attribute || !subject.starts_with("ip=");
        if (!survey.add(subject, time)) {
          return Error{"too_large", "the log has over 20 million subjects; give a shorter one"};
        }
        return std::nullopt;
      });
  if (!reading || !found_attribute) {
    return !reading ? reading.error()
                    : Error{"bad_field",
                            fmt::format(
                                "no request has the attribute '{0}'; say where it is with --field {0}=NAME",
                                wish.per)};
  }
  const std::deque<Subject>& subjects = survey.subjects();
  const auto may_stop = static_cast<std::size_t>(std::ssize(subjects) * (millionths - *share) / millionths);
  const Numbers numbers = choose_numbers(
      subjects, reading->latest - reading->earliest < Survey::windows.back() ? 0 : 1, may_stop);
  const std::string policy_file = policy_text(input, wish, numbers, capacity);

  // The survey sees neither what the outliers' refusals spare the backend, nor how late lines are decided.
  Result<std::size_t> touched = static_cast<std::size_t>(std::ranges::count_if(
      subjects, [&](const Subject& subject) { return numbers.stop(subject) || subject.met_crowd; }));
  const bool crowded = capacity && survey.total_peak() > capacity->count;
  if ((crowded || reading->late > 0) && input.can_be_read_again()) {
    touched = count_refused(input, policy_file);
  }
  if (!touched) {
    return touched.error();
  }
  std::string head = describe_promise(*reading, requests, subjects.size(), *touched);
  if (capacity) {
    head += fmt::format("# All together sent up to {}/{}, which is {} the capacity.\n", survey.total_peak(),
                        policy::format_duration(capacity->window), crowded ? "above" : "within");
  }
  if (*touched > may_stop) {
    head += fmt::format("# That misses the {}% that was asked for{}.\n", static_cast<double>(*share) / 10'000,
                        crowded ? ", since the capacity refuses whoever comes in a crowd" : "");
  }
  return Suggestion{.policy_file = head + describe_outliers(subjects, numbers) + '\n' + policy_file,
                    .faults = reading->first_faults};
}

}  // namespace penstock::replay
