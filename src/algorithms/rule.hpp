#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "algorithms/calendar.hpp"
#include "base/time.hpp"

namespace penstock::algorithms {

// Holds any product of a count and a time.
__extension__ using Wide = __int128;

inline constexpr std::int64_t max_count = 1'000'000'000'000;
inline constexpr Micros max_window = std::chrono::days{366};
inline constexpr Micros max_drain_time = std::chrono::days{36'525};
inline constexpr std::int64_t max_debt = 4'000'000'000'000;

enum class Algorithm : std::uint8_t {
  token_bucket,
  fixed_window,
  sliding_log,
  sliding_counter,
  leaky_bucket,
  concurrency,  // Its window is the hold's length.
  // These three are no limits, but keys that go with one.
  held,   // What open holds have cost a limit that blocks. Its window is how long this one counts.
  block,  // Its window is the quiet spell after which offences are forgotten.
  hold,   // The record by which a hold is settled once.
  // A limit again, which only CL.THROTTLE uses. Tickets hold these numbers, so it comes last.
  cell,
};

inline constexpr std::array<std::string_view, 6> algorithm_names{
    "token_bucket", "fixed_window", "sliding_log", "sliding_counter", "leaky_bucket", "concurrency"};

// For one that a policy can name.
constexpr std::string_view to_string(Algorithm algorithm) {
  return algorithm_names.at(static_cast<std::size_t>(algorithm));
}

constexpr bool is_rate(Algorithm algorithm) {
  return algorithm <= Algorithm::leaky_bucket || algorithm == Algorithm::cell;
}
constexpr bool is_limit(Algorithm algorithm) {
  return is_rate(algorithm) || algorithm == Algorithm::concurrency;
}
constexpr bool keeps_holds(Algorithm algorithm) {
  return algorithm == Algorithm::concurrency || algorithm == Algorithm::held;
}

constexpr bool is_bucket(Algorithm algorithm) {
  return algorithm == Algorithm::token_bucket || algorithm == Algorithm::leaky_bucket;
}

// An algorithm with its numbers. Each admits a cost while load + cost <= capacity; they differ in how
// the load falls as time passes.
struct Rule {
  Algorithm algorithm = Algorithm::token_bucket;
  std::int64_t count = 0;
  Micros window{};            // For a calendar, a period's usual length.
  std::int64_t capacity = 0;  // The burst, the queue plus one, or the count.
  std::optional<Calendar> calendar{};

  friend bool operator==(const Rule&, const Rule&) = default;
};

// These two require numerator >= 0 and denominator > 0. Most numerators fit the processor's own division.
constexpr std::int64_t divide_down(Wide numerator, std::int64_t denominator) {
  return numerator <= INT64_MAX ? static_cast<std::int64_t>(numerator) / denominator
                                : static_cast<std::int64_t>(numerator / denominator);
}

constexpr std::int64_t divide_up(Wide numerator, std::int64_t denominator) {
  return divide_down(numerator + denominator - 1, denominator);
}

// The fixed window that holds `now`.
Period period_at(const Rule& rule, Instant now);

// The most that `rule` admits in any span as long as its window.
std::int64_t peak_per_window(const Rule& rule);

// One process's part of a rule that `instances` of them share, rounded up.
Rule share_of(Rule rule, std::int64_t instances);

}  // namespace penstock::algorithms
