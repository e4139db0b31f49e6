#pragma once

#include <deque>
#include <mutex>
#include <string>

#include "engine/recent_refusals.hpp"
#include "store/redis/metrics.hpp"

namespace penstock::engine {

inline constexpr std::size_t reason_count = 5;
inline constexpr std::size_t failure_mode_count = store::failure_mode_names.size();

inline constexpr std::array<std::int64_t, 14> latency_bounds_ns{
    1'000,     10'000,     100'000,    250'000,    500'000,     1'000'000,   2'500'000,
    5'000'000, 10'000'000, 25'000'000, 50'000'000, 100'000'000, 250'000'000, 1'000'000'000};

enum class LimitOutcome : std::uint8_t {
  allowed,
  refused,
  refused_elsewhere,
  uncounted,
  shadow_allowed,
  shadow_refused
};
inline constexpr std::array<std::string_view, 6> outcome_names{
    "allowed", "refused", "refused_elsewhere", "uncounted", "shadow_allowed", "shadow_refused"};

// Lets a few refusals a minute into the log, from all threads together.
class RefusalLog {
 public:
  void set_rate(std::int64_t lines_per_minute) { lines_per_minute_ = lines_per_minute; }
  bool admits(Deadline now);

 private:
  std::int64_t lines_per_minute_ = 0;
  std::atomic<Deadline> drained_at_{};
};

// One thread's counts of its decisions. That thread records, and any may read.
class ThreadMetrics {
 public:
  // Names past this many are counted together. They come from policy files, which a reload may replace.
  static constexpr std::size_t max_series = 2000;

  // Callers choose the names of inline limits, and must not use up the others' room.
  static constexpr std::size_t max_inline_series = 200;

  // The counts of a limit. The first limit that a check meets of a policy also has that policy's.
  struct Series {
    Series(std::string_view policy_name, std::string_view limit_name)
        : policy(policy_name), limit(limit_name) {}

    std::string policy;
    std::string limit;
    std::array<Counter, outcome_names.size()> outcomes;
    Counter policy_allowed;
    Counter policy_refused;  // By this policy itself.
    std::array<Counter, failure_mode_count> policy_degraded;
  };

  explicit ThreadMetrics(RefusalLog& log) : log_(log) {}

  void record(const store::Transaction& transaction, const store::Outcome& outcome, const Verdict& verdict,
              std::chrono::nanoseconds took);

  template <typename Visit>
  void for_each_series(Visit visit) const {
    const std::scoped_lock lock(mutex_);
    std::ranges::for_each(series_, visit);
  }

  std::array<Counter, reason_count> checks;
  Counter degraded_checks;
  Counter standing_refusals;
  Histogram<latency_bounds_ns> latency_ns;
  store::redis::RedisMetrics redis;
  RecentRefusals recent_refusals;

 private:
  Series& series_of(const store::LimitRequest& limit);
  Series& find_series(std::string_view policy, std::string_view limit);
  void record_failure_mode(const store::Transaction& transaction, const store::Outcome& outcome,
                           std::size_t index, bool allowed);
  void log_refusal(const Verdict& verdict);

  RefusalLog& log_;
  boost::unordered_flat_map<std::uint64_t, Series*> by_name_;
  Series* last_ = nullptr;
  std::size_t inline_series_ = 0;
  std::int64_t unlogged_ = 0;

  mutable std::mutex mutex_;
  std::deque<Series> series_;
};

}  // namespace penstock::engine
