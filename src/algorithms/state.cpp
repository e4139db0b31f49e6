#include "algorithms/state.hpp"

#include <algorithm>

namespace penstock::algorithms {
namespace {

// A log's summary holds the two times that matter; the others work out any.
template <typename Kind>
Micros wait_for(const Rule& rule, const Kind& state, std::int64_t target, Instant LogState::* in_log) {
  if constexpr (std::is_same_v<Kind, LogState>) {
    return state.used <= target ? Micros::zero() : std::max(state.*in_log - state.at, Micros::zero());
  } else {
    return wait_until(rule, state, target);
  }
}

Micros wait_for_pace(const Rule& rule, const State& state, const Demand& demand) {
  if (rule.algorithm != Algorithm::leaky_bucket || !demand.max_delay) {
    return Micros::zero();
  }
  return std::max(pacing_delay(rule, std::get<BucketState>(state)) - *demand.max_delay, Micros::zero());
}

}  // namespace

State fresh(const Rule& rule, Instant now) {
  switch (rule.algorithm) {
    case Algorithm::fixed_window:
      return advance(rule, WindowState{}, now);
    case Algorithm::sliding_counter:
      return CounterState{.at = now};
    case Algorithm::sliding_log:
    case Algorithm::concurrency:
    case Algorithm::held:
      return LogState{.at = now};
    case Algorithm::block:
    case Algorithm::hold:
      return MarkState{.at = now};
    case Algorithm::cell:
      return CellState{.at = now};
    case Algorithm::token_bucket:
    case Algorithm::leaky_bucket:
      break;
  }
  return BucketState{.at = now};
}

State advance(const Rule& rule, const State& state, Instant now) {
  return std::visit([&](const auto& kind) { return State{advance(rule, kind, now)}; }, state);
}

State add(const Rule& rule, const State& state, std::int64_t cost) {
  return std::visit([&](const auto& kind) { return State{add(rule, kind, cost)}; }, state);
}

std::int64_t load(const Rule& rule, const State& state) {
  return std::visit([&](const auto& kind) { return load(rule, kind); }, state);
}

Instant time_of(const State& state) {
  return std::visit([](const auto& kind) { return kind.at; }, state);
}

bool fits(const Rule& rule, const State& state, const Demand& demand) {
  return rule.algorithm == Algorithm::held || (load(rule, state) + demand.cost <= rule.capacity &&
                                               wait_for_pace(rule, state, demand) == Micros::zero());
}

std::optional<Micros> retry_after(const Rule& rule, const State& state, const Demand& demand) {
  if (rule.algorithm == Algorithm::held) {
    return Micros::zero();
  }
  if (demand.cost > rule.capacity) {
    return std::nullopt;
  }
  const Micros for_room = std::visit(
      [&](const auto& kind) { return wait_for(rule, kind, rule.capacity - demand.cost, &LogState::fits_at); },
      state);
  // A settle may free a slot at any moment.
  if (rule.algorithm == Algorithm::concurrency) {
    return std::min<Micros>(for_room, std::chrono::seconds{1});
  }
  return std::max(for_room, wait_for_pace(rule, state, demand));
}

Micros delay(const Rule& rule, const State& state) {
  return rule.algorithm == Algorithm::leaky_bucket ? pacing_delay(rule, std::get<BucketState>(state))
                                                   : Micros::zero();
}

Standing standing(const Rule& rule, const State& state) {
  return std::visit(
      [&](const auto& kind) {
        const std::int64_t used = std::min(load(rule, kind), rule.capacity);
        return Standing{
            .remaining = rule.capacity - used,
            .reset_after = used == 0 ? Micros::zero() : wait_for(rule, kind, used - 1, &LogState::rises_at)};
      },
      state);
}

Instant expiry(const Rule& rule, const State& state) {
  return std::visit(
      [&]<typename Kind>(const Kind& kind) {
        if constexpr (std::is_same_v<Kind, LogState>) {
          return kind.at + rule.window;
        } else if constexpr (std::is_same_v<Kind, MarkState>) {
          return rule.algorithm == Algorithm::block ? kind.until + rule.window : kind.until;
        } else {
          return kind.at + wait_until(rule, kind, 0);
        }
      },
      state);
}

}  // namespace penstock::algorithms
