#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace penstock::replay {

// Measures how much time a log really covers, and so which numbers it can support.
class Coverage {
 public:
  // With fewer requests, a log's peaks are mostly chance.
  static constexpr std::int64_t min_requests = 1000;

  // An hourly limit needs some hour with requests in this many of its minutes.
  static constexpr std::size_t min_active_minutes = 45;

  // Only so many minutes with requests are kept, which is over two months of them.
  static constexpr std::size_t max_minutes = 100'000;

  // Times may come in any order.
  void add(Instant time);

  [[nodiscard]] std::int64_t requests() const { return requests_; }
  [[nodiscard]] bool supports_hourly_limit() const;

  // Says in what ways the log is too short or too sparse.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  struct Minute {
    Instant first;
    Instant last;
  };

  // The time from the first request to the last, less every pause that is longer than `max_pause`.
  [[nodiscard]] Micros active_time(Micros max_pause) const;

  // The most minutes with requests among any 60 in a row.
  [[nodiscard]] std::size_t most_active_minutes() const;

  std::int64_t requests_ = 0;
  std::map<Instant, Minute> minutes_;  // Those with requests, by their start.
};

}  // namespace penstock::replay
