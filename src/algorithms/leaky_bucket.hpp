#pragma once

#include "algorithms/token_bucket.hpp"

namespace penstock::algorithms {

// A token bucket whose level is a queue: an admitted request is delayed until the backlog ahead of it has
// drained.
struct LeakyBucket : TokenBucket {
  static constexpr Description description{.id = Algorithm::leaky_bucket,
                                           .name = "leaky_bucket",
                                           .key_code = "lb",
                                           .value_letter = 'b',
                                           .capacity_key = CapacityKey::queue};

  // The backlog drains at the rate of its last charge, whatever this rule's rate is.
  static Micros delay(const Rule& rule, const State& state) { return wait_until(rule, state, 0); }

  static Micros excess_delay(const Rule& rule, const State& state, const Demand& demand) {
    return demand.max_delay ? std::max(delay(rule, state) - *demand.max_delay, Micros::zero())
                            : Micros::zero();
  }

  static bool fits(const Rule& rule, const State& state, const Demand& demand) {
    return TokenBucket::fits(rule, state, demand) && excess_delay(rule, state, demand) == Micros::zero();
  }

  static std::optional<Micros> retry_after(const Rule& rule, const State& state, const Demand& demand) {
    const std::optional<Micros> for_room = TokenBucket::retry_after(rule, state, demand);
    return for_room ? std::optional{std::max(*for_room, excess_delay(rule, state, demand))} : std::nullopt;
  }

  // The script gets one more than the longest delay, or 0 for any.
  static void append_script_arguments(std::string& out, const Rule& /*rule*/, const ScriptInputs& inputs) {
    const Micros longest = inputs.demand.max_delay.value_or(Micros::max());
    append_big_endian(out, longest < latest_instant.time_since_epoch() ? longest.count() + 1 : 0, 7);
  }
};

}  // namespace penstock::algorithms
