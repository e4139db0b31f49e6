#include "replay/suggest/coverage.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace penstock::replay {
namespace {

using namespace std::chrono_literals;

// Longer pauses do not count as covered time, so a stray line cannot make a short log pass for a long one.
// A quiet site pauses at night, but the traffic behind an hourly limit must be nearly unbroken.
constexpr Micros max_pause_in_day = 2h;
constexpr Micros max_pause_in_hour = 5min;

// A log that is cut at the hour has its first and last requests a little less than an hour apart.
constexpr Micros nearly_an_hour = 59min;

}  // namespace

void Coverage::add(Instant time) {
  ++requests_;
  if (minutes_.size() < max_minutes) {
    Minute& minute =
        minutes_.try_emplace(minutes_.end(), floor<std::chrono::minutes>(time), Minute{time, time})->second;
    minute = {.first = std::min(minute.first, time), .last = std::max(minute.last, time)};
  }
}

Micros Coverage::active_time(Micros max_pause) const {
  Micros total{};
  const Minute* previous = nullptr;
  for (const auto& [start, minute] : minutes_) {
    const bool continues = previous != nullptr && minute.first - previous->last <= max_pause;
    total += minute.last - (continues ? previous->last : minute.first);
    previous = &minute;
  }
  return total;
}

std::size_t Coverage::most_active_minutes() const {
  std::size_t most = 0;
  std::size_t count = 0;
  auto oldest = minutes_.begin();
  for (const auto& [start, minute] : minutes_) {
    for (++count; start - oldest->first >= 1h; ++oldest) {
      --count;
    }
    most = std::max(most, count);
  }
  return most;
}

bool Coverage::supports_hourly_limit() const {
  return most_active_minutes() >= min_active_minutes && active_time(max_pause_in_hour) >= nearly_an_hour;
}

std::vector<std::string> Coverage::warnings() const {
  std::vector<std::string> warnings;
  if (requests_ < min_requests) {
    warnings.push_back(
        fmt::format("The log has only {} request{}, too few to support any number. Give a log of {} or more.",
                    requests_, requests_ == 1 ? "" : "s", with_commas(min_requests)));
  }
  const std::size_t active_minutes = most_active_minutes();
  const Micros covered = active_time(max_pause_in_day);
  const bool is_sparse = covered >= nearly_an_hour && active_minutes < min_active_minutes;
  const std::string_view aside =
      active_time(max_pause_in_hour) < active_time(Micros::max()) ? "Apart from long pauses, the" : "The";
  if (covered < 1min) {
    warnings.push_back(fmt::format(
        "{} log covers less than a minute, which is too short to show what a subject sends in one. Give a "
        "day or more.",
        aside));
  } else if (!is_sparse && !supports_hourly_limit()) {
    warnings.push_back(fmt::format(
        "{} log covers less than an hour, which is too short for an hourly limit, and it may lack your "
        "busiest time. Give a day or more.",
        aside));
  } else if (covered < 23h) {
    warnings.push_back(
        fmt::format("{} log covers less than a day, so it may lack your busiest hour.", aside));
  }
  if (is_sparse) {
    warnings.push_back(fmt::format(
        "The log is too sparse for an hourly limit: no hour has requests in more than {} of its 60 minutes. "
        "If it is a sample, the other numbers may be too low as well; give the whole log.",
        active_minutes));
  }
  return warnings;
}

}  // namespace penstock::replay
