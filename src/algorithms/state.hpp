#pragma once

#include <optional>
#include <variant>

#include "algorithms/bucket.hpp"
#include "algorithms/cell.hpp"
#include "algorithms/fixed_window.hpp"
#include "algorithms/mark.hpp"
#include "algorithms/rule.hpp"
#include "algorithms/sliding_counter.hpp"
#include "algorithms/sliding_log.hpp"

// What a decision asks of any algorithm. Each one supplies these verbs for its own state:
//
//   advance     the state at a later time; an earlier time leaves it where it is
//   load        what it has used, rounded up
//   add         the state after a charge
//   wait_until  the shortest wait, rounded up, until the load is at or below a target
namespace penstock::algorithms {

using State = std::variant<BucketState, WindowState, CounterState, LogState, MarkState, CellState>;

struct Demand {
  std::int64_t cost = 1;
  std::optional<Micros> max_delay{};  // Binds leaky buckets only.
};

struct Standing {
  std::int64_t remaining = 0;
  Micros reset_after{};
};

// The state of a subject that has never been charged.
State fresh(const Rule& rule, Instant now);

State advance(const Rule& rule, const State& state, Instant now);
State add(const Rule& rule, const State& state, std::int64_t cost);
std::int64_t load(const Rule& rule, const State& state);
Instant time_of(const State& state);

bool fits(const Rule& rule, const State& state, const Demand& demand);

// Until `demand` fits: zero if it does, and empty if it never can.
std::optional<Micros> retry_after(const Rule& rule, const State& state, const Demand& demand);

// For a demand that fits, how long it must be held.
Micros delay(const Rule& rule, const State& state);

Standing standing(const Rule& rule, const State& state);

// When a state that was just charged stops mattering.
Instant expiry(const Rule& rule, const State& state);

}  // namespace penstock::algorithms
