#pragma once

#include <algorithm>

#include "algorithms/rule.hpp"

// redis-cell's throttle: a bucket whose level is a span of time. Its state holds none of its numbers, so
// each call may bring others. The rule's `count` is what one unit of cost takes to drain, in nanoseconds.
// See state.hpp for the verbs.
namespace penstock::algorithms {

inline constexpr std::int64_t max_cell_ns = std::chrono::nanoseconds{max_drain_time}.count();

struct CellState {
  Instant at{};
  std::int64_t ahead_ns = 0;  // Until it is empty.
};

// What `cost` takes to drain. Past the largest bucket it is only known to be too much.
constexpr std::int64_t cell_span_ns(const Rule& rule, std::int64_t cost) {
  return static_cast<std::int64_t>(std::min<Wide>(Wide{rule.count} * cost, max_cell_ns + 1));
}

constexpr CellState advance(const Rule& /*rule*/, CellState state, Instant now) {
  if (now <= state.at) {
    return state;
  }
  const std::int64_t passed_ns = std::min(now - state.at, max_drain_time).count() * 1000;
  return {.at = now, .ahead_ns = std::max<std::int64_t>(state.ahead_ns - passed_ns, 0)};
}

constexpr std::int64_t load(const Rule& rule, const CellState& state) {
  return (state.ahead_ns + rule.count - 1) / rule.count;
}

constexpr CellState add(const Rule& rule, CellState state, std::int64_t cost) {
  state.ahead_ns += cell_span_ns(rule, cost);
  return state;
}

constexpr Micros wait_until(const Rule& rule, const CellState& state, std::int64_t target) {
  return Micros{(std::max<std::int64_t>(state.ahead_ns - cell_span_ns(rule, target), 0) + 999) / 1000};
}

}  // namespace penstock::algorithms
