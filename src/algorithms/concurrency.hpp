#pragma once

#include "algorithms/sliding_log.hpp"

namespace penstock::algorithms {

// Counts open holds, which a store keeps as in hold_set.hpp. The rule's window is the length of the hold that
// is asked for. Each hold runs out at a known time, so a log's summary describes them too.
struct Concurrency : SlidingLog {
  static constexpr Description description{.id = Algorithm::concurrency,
                                           .name = "concurrency",
                                           .key_code = "cc",
                                           .value_letter = 'l',
                                           .storage = Storage::holds,
                                           .capacity_key = CapacityKey::max};

  // A settle may free a permit at any moment, so the caller is never told to wait for over a second.
  static std::optional<Micros> retry_after(const Rule& rule, const State& state, const Demand& demand) {
    const std::optional<Micros> wait = SlidingLog::retry_after(rule, state, demand);
    return wait ? std::optional{std::min<Micros>(*wait, std::chrono::seconds{1})} : std::nullopt;
  }

  static void append_script_arguments(std::string& out, const Rule& /*rule*/, const ScriptInputs& inputs) {
    append_sized(out, inputs.hold_id, 1);
  }
};

}  // namespace penstock::algorithms
