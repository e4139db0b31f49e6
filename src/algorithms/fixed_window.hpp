#pragma once

#include <algorithm>

#include "algorithms/rule.hpp"

// A count that starts again with each period. See state.hpp for the verbs.
namespace penstock::algorithms {

struct WindowState {
  Instant at{};
  std::int64_t used = 0;
  Instant ends_at{};
};

inline WindowState advance(const Rule& rule, WindowState state, Instant now) {
  state.at = std::max(state.at, now);
  if (state.at >= state.ends_at) {
    state.used = 0;
    state.ends_at = period_at(rule, state.at).ends_at;
  }
  return state;
}

constexpr std::int64_t load(const Rule& /*rule*/, const WindowState& state) { return state.used; }

constexpr WindowState add(const Rule& /*rule*/, WindowState state, std::int64_t cost) {
  state.used += cost;
  return state;
}

constexpr Micros wait_until(const Rule& /*rule*/, const WindowState& state, std::int64_t target) {
  return state.used <= target ? Micros::zero() : state.ends_at - state.at;
}

}  // namespace penstock::algorithms
