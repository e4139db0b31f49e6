#pragma once

#include <bitset>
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

  void add(Instant time);

  [[nodiscard]] std::int64_t requests() const { return requests_; }
  [[nodiscard]] bool supports_hourly_limit() const;

  // Says in what ways the log is too short or too sparse.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  [[nodiscard]] bool spans_an_hour() const;

  std::int64_t requests_ = 0;
  Instant earliest_ = Instant::max();
  Instant latest_{};
  std::bitset<60> recent_minutes_;  // Bit N is set if a request came N minutes before that of `latest_`.
  std::size_t most_active_minutes_ = 0;
};

}  // namespace penstock::replay
