#include "server/refusal_report.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "engine/thread_metrics.hpp"

namespace penstock::server {
namespace {

using boost::json::object;
using boost::json::value;
using engine::RecentRefusal;

value text_or_null(const std::string& text) { return text.empty() ? value() : value(text); }

// The readers below throw, as Boost.JSON's do.
std::string text_of(const value& given) { return given.is_null() ? "" : std::string(given.as_string()); }

// The bound keeps sums, and times in microseconds, far from overflowing.
std::int64_t number_of(const value& given) {
  const std::int64_t number = given.as_int64();
  if (number < 0 || number > std::int64_t{1} << 46) {
    throw std::out_of_range("a number is out of range");
  }
  return number;
}

Reason reason_of(const value& given) {
  for (std::size_t i = 1; i < engine::reason_count; ++i) {
    if (to_string(static_cast<Reason>(i)) == given.as_string()) {
      return static_cast<Reason>(i);
    }
  }
  throw std::out_of_range("a reason is unknown");
}

store::NumbersSource source_of(const value& given) {
  const auto& names = store::numbers_source_names;
  const auto* const found = std::ranges::find(names, std::string_view(given.as_string()));
  if (found == names.end()) {
    throw std::out_of_range("a source is unknown");
  }
  return static_cast<store::NumbersSource>(found - names.begin());
}

RecentRefusal from_json(const object& json) {
  const object& source = json.at("source").as_object();
  RecentRefusal refusal{.policy = text_of(json.at("policy")),
                        .limit = text_of(json.at("limit")),
                        .subject = text_of(json.at("subject")),
                        .shadow = json.at("shadow").as_bool(),
                        .count = number_of(json.at("refusals")),
                        .last = from_unix_micros(number_of(json.at("last_ms")) * 1000),
                        .reason = reason_of(json.at("reason")),
                        .rate = text_of(json.at("rate")),
                        .capacity = number_of(json.at("capacity")),
                        .cost = number_of(json.at("cost")),
                        .unit = text_of(json.at("unit")),
                        .degraded = json.at("degraded").as_bool(),
                        .source = source_of(source.at("kind")),
                        .when = source.contains("when") ? text_of(source.at("when")) : "",
                        .blocked_on = text_of(json.at("blocked_on"))};
  if (const value& context = json.at("context"); !context.is_null()) {
    refusal.context = text_of(context);
  }
  if (const value& used = json.at("used"); !used.is_null()) {
    refusal.used = number_of(used);
  }
  if (const value& wait = json.at("retry_after_ms"); !wait.is_null()) {
    refusal.retry_after = std::chrono::milliseconds{number_of(wait)};
  }
  return refusal;
}

// Returns the real or the shadow refusals, the highest of `measure` first.
template <typename Measure>
std::vector<const RecentRefusal*> ranked(std::span<const RecentRefusal> refusals, bool shadow,
                                         Measure measure) {
  std::vector<const RecentRefusal*> ranking;
  for (const RecentRefusal& refusal : refusals) {
    if (refusal.shadow == shadow) {
      ranking.push_back(&refusal);
    }
  }
  std::ranges::stable_sort(ranking, std::greater{}, measure);
  return ranking;
}

}  // namespace

object to_json(const RecentRefusal& refusal) {
  object source{{"kind", store::numbers_source_names.at(static_cast<std::size_t>(refusal.source))}};
  if (!refusal.when.empty()) {
    source["when"] = refusal.when;
  }
  // A wait may be as long as a bucket's debt takes to drain, which has no useful bound.
  const Micros wait = std::min(refusal.retry_after.value_or(Micros::zero()), algorithms::max_drain_time);
  return {{"policy", refusal.policy},
          {"limit", refusal.limit},
          {"subject", refusal.subject},
          {"shadow", refusal.shadow},
          {"refusals", refusal.count},
          {"last_ms", unix_micros(refusal.last) / 1000},
          {"context", text_or_null(refusal.context.value_or(""))},
          {"reason", to_string(refusal.reason)},
          {"rate", refusal.rate},
          {"capacity", refusal.capacity},
          {"used", refusal.used ? value(*refusal.used) : value()},
          {"cost", refusal.cost},
          {"unit", refusal.unit},
          {"retry_after_ms", refusal.retry_after ? value(ceil_millis(wait)) : value()},
          {"degraded", refusal.degraded},
          {"source", std::move(source)},
          {"blocked_on", text_or_null(refusal.blocked_on)}};
}

std::string write_refusal_report(const engine::RefusalList& list, std::size_t max_bytes) {
  constexpr std::string_view incomplete_end = R"(],"complete":false})";
  constexpr std::size_t most_per_ranking = 64;
  const std::array rankings{ranked(list.refusals, false, &RecentRefusal::count),
                            ranked(list.refusals, false, &RecentRefusal::last),
                            ranked(list.refusals, true, &RecentRefusal::count)};
  std::string report = R"({"refusals":[)";
  std::set<const RecentRefusal*> tried;
  std::size_t written = 0;
  for (std::size_t rank = 0; rank < most_per_ranking; ++rank) {
    for (const std::vector<const RecentRefusal*>& ranking : rankings) {
      if (rank >= ranking.size() || !tried.insert(ranking[rank]).second) {
        continue;
      }
      const std::string entry = (written == 0 ? "" : ",") + serialize(to_json(*ranking[rank]));
      if (report.size() + entry.size() + incomplete_end.size() <= max_bytes) {
        report += entry;
        ++written;
      }
    }
  }
  return report +=
         list.is_complete && written == list.refusals.size() ? R"(],"complete":true})" : incomplete_end;
}

Result<engine::RefusalList> read_refusal_report(std::string_view report) {
  boost::json::error_code code;
  const value document = boost::json::parse(report, code);
  const value* const entries = document.find_pointer("/refusals", code);
  if (entries == nullptr || !entries->is_array()) {
    return Error{"bad_report", "a value among the other instances' reports is not a report"};
  }
  const value* const complete = document.find_pointer("/complete", code);
  engine::RefusalList list{.is_complete = complete != nullptr && *complete == true};
  for (const value& entry : entries->get_array()) {
    try {
      list.refusals.push_back(from_json(entry.as_object()));
    } catch (const std::exception& /*error*/) {
      list.is_complete = false;
    }
  }
  return list;
}

}  // namespace penstock::server
