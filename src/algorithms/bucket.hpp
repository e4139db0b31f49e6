#pragma once

#include <algorithm>

#include "algorithms/rule.hpp"

// The token bucket and the leaky bucket: a level that drains steadily. See state.hpp for the verbs.
namespace penstock::algorithms {

struct BucketState {
  Instant at{};
  // The level is whole + part / window, with the window in microseconds.
  std::int64_t whole = 0;
  std::int64_t part = 0;
  std::int64_t drain = 0;  // A window: the count of the last charge. Positive unless the level is 0.
};

// The level times the window, which falls by `drain` each microsecond.
constexpr Wide scaled_level(const Rule& rule, const BucketState& state) {
  return Wide{state.whole} * rule.window.count() + state.part;
}

constexpr BucketState advance(const Rule& rule, BucketState state, Instant now) {
  if (now <= state.at) {
    return state;
  }
  const Wide level = scaled_level(rule, state) - Wide{(now - state.at).count()} * state.drain;
  if (level <= 0) {
    return {.at = now, .drain = state.drain};
  }
  const std::int64_t whole = divide_down(level, rule.window.count());
  const auto part = static_cast<std::int64_t>(level - Wide{whole} * rule.window.count());
  return {.at = now, .whole = whole, .part = part, .drain = state.drain};
}

constexpr std::int64_t load(const Rule& /*rule*/, const BucketState& state) {
  return state.whole + (state.part > 0 ? 1 : 0);
}

constexpr BucketState add(const Rule& rule, BucketState state, std::int64_t cost) {
  state.whole += cost;
  state.drain = rule.count;
  return state;
}

constexpr Micros wait_until(const Rule& rule, const BucketState& state, std::int64_t target) {
  const Wide excess = scaled_level(rule, state) - Wide{target} * rule.window.count();
  return Micros{excess <= 0 ? 0 : divide_up(excess, state.drain)};
}

// How long a request admitted now waits for the backlog ahead of it. That backlog was given its slots at
// the rate of the last charge, so that rate counts here, whatever this rule's is.
constexpr Micros pacing_delay(const Rule& rule, const BucketState& state) {
  return wait_until(rule, state, 0);
}

}  // namespace penstock::algorithms
