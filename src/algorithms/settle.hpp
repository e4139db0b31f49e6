#pragma once

#include "algorithms/state.hpp"

// Replacing a cost that was charged earlier with the true one.
namespace penstock::algorithms {

// How much of `extra` a state can still take as debt.
std::int64_t recordable(const Rule& rule, const State& state, std::int64_t extra);

// The load at which debt stops.
std::int64_t debt_ceiling(const Rule& rule);

// `state` less an amount that was charged at `charged_at`, as far as that still counts. Not for a log.
State give_back(const Rule& rule, const State& state, std::int64_t amount, Instant charged_at);

}  // namespace penstock::algorithms
