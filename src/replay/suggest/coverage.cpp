#include "replay/suggest/coverage.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace penstock::replay {
namespace {

using namespace std::chrono_literals;

// How many of the clock's minutes start after `from`, up to `to`.
std::size_t minutes_between(Instant from, Instant to) {
  using std::chrono::minutes;
  return static_cast<std::size_t>((floor<minutes>(to) - floor<minutes>(from)).count());
}

}  // namespace

void Coverage::add(Instant time) {
  ++requests_;
  earliest_ = std::min(earliest_, time);
  if (time > latest_) {
    recent_minutes_ <<= minutes_between(latest_, time);
    latest_ = time;
  }
  if (const std::size_t age = minutes_between(time, latest_); age < recent_minutes_.size()) {
    recent_minutes_.set(age);
  }
  most_active_minutes_ = std::max(most_active_minutes_, recent_minutes_.count());
}

// A log that is cut at the hour has its first and last requests a little less than an hour apart.
bool Coverage::spans_an_hour() const { return latest_ - earliest_ >= 59min; }

bool Coverage::supports_hourly_limit() const {
  return spans_an_hour() && most_active_minutes_ >= min_active_minutes;
}

std::vector<std::string> Coverage::warnings() const {
  std::vector<std::string> warnings;
  if (requests_ < min_requests) {
    warnings.push_back(
        fmt::format("The log has only {} request{}, too few to support any number. Give a log of {} or more.",
                    requests_, requests_ == 1 ? "" : "s", with_commas(min_requests)));
  }
  const Micros span = latest_ - earliest_;
  if (span < 1min) {
    warnings.emplace_back(
        "The log covers less than a minute, which is too short to show what a subject sends in one. Give a "
        "day or more.");
  } else if (!spans_an_hour()) {
    warnings.emplace_back(
        "The log covers less than an hour, which is too short for an hourly limit, and it may lack your "
        "busiest time. Give a day or more.");
  } else if (span < 23h) {
    warnings.emplace_back("The log covers less than a day, so it may lack your busiest hour.");
  }
  if (spans_an_hour() && !supports_hourly_limit()) {
    warnings.push_back(fmt::format(
        "The log is too sparse for an hourly limit: no hour has requests in more than {} of its 60 minutes. "
        "If it is a sample, the other numbers may be too low as well; give the whole log.",
        most_active_minutes_));
  }
  return warnings;
}

}  // namespace penstock::replay
