#pragma once

#include "algorithms/rule.hpp"

// This window's count, plus the part of the previous one's that a window ending now would still cover.
// See state.hpp for the verbs.
namespace penstock::algorithms {

struct CounterState {
  Instant at{};
  std::int64_t current = 0;  // In the window that holds `at`.
  std::int64_t previous = 0;
};

constexpr Micros time_left(const Rule& rule, const CounterState& state) {
  return rule.window - state.at.time_since_epoch() % rule.window;
}

constexpr CounterState advance(const Rule& rule, CounterState state, Instant now) {
  if (now <= state.at) {
    return state;
  }
  const Instant ends_at = state.at + time_left(rule, state);
  if (now < ends_at) {
    return {.at = now, .current = state.current, .previous = state.previous};
  }
  return {.at = now, .previous = now < ends_at + rule.window ? state.current : 0};
}

constexpr std::int64_t load(const Rule& rule, const CounterState& state) {
  return state.current +
         divide_up(Wide{state.previous} * time_left(rule, state).count(), rule.window.count());
}

constexpr CounterState add(const Rule& /*rule*/, CounterState state, std::int64_t cost) {
  state.current += cost;
  return state;
}

constexpr Micros wait_until(const Rule& rule, const CounterState& state, std::int64_t target) {
  if (load(rule, state) <= target) {
    return Micros::zero();
  }
  // How much of a window may be left, rounded down, for `count` to weigh no more than `room`.
  const auto may_be_left = [&](std::int64_t count, std::int64_t room) {
    return Micros{static_cast<std::int64_t>(Wide{room} * rule.window.count() / count)};
  };
  if (state.current <= target) {
    return time_left(rule, state) - may_be_left(state.previous, target - state.current);
  }
  return time_left(rule, state) + rule.window - may_be_left(state.current, target);
}

}  // namespace penstock::algorithms
