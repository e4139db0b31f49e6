#pragma once

#include <algorithm>
#include <span>

#include "algorithms/rule.hpp"

// Something that stands until a time: a block, or the record of an open hold. See state.hpp for the verbs.
namespace penstock::algorithms {

struct MarkState {
  Instant at{};
  std::int64_t offences = 0;  // For a block: how many have followed one another without a quiet spell.
  Instant until{};
};

constexpr MarkState advance(const Rule& /*rule*/, MarkState state, Instant now) {
  state.at = std::max(state.at, now);
  return state;
}

constexpr std::int64_t load(const Rule& /*rule*/, const MarkState& state) {
  return state.at < state.until ? 1 : 0;
}

// A check that passes opens a hold, and leaves a block as it was.
constexpr MarkState add(const Rule& rule, MarkState state, std::int64_t /*cost*/) {
  state.until = rule.algorithm == Algorithm::hold ? state.at + rule.window : state.until;
  return state;
}

constexpr Micros wait_until(const Rule& rule, const MarkState& state, std::int64_t target) {
  return load(rule, state) <= target ? Micros::zero() : state.until - state.at;
}

// The next of `steps`, or the first after a quiet spell as long as the rule's window.
constexpr MarkState start_block(const Rule& rule, const MarkState& state, std::span<const Micros> steps) {
  const std::int64_t earlier = state.at < state.until + rule.window ? state.offences : 0;
  const std::int64_t offences = std::min<std::int64_t>(earlier + 1, std::ssize(steps));
  return {.at = state.at,
          .offences = offences,
          .until = state.at + steps[static_cast<std::size_t>(offences - 1)]};
}

}  // namespace penstock::algorithms
