#pragma once

#include <optional>
#include <string>

#include "algorithms/state.hpp"
#include "base/bytes.hpp"

// States as bytes: a letter, then big-endian numbers. Redis values and snapshots hold these, so a
// layout never changes; a new one takes a new letter. common.lua has the same layouts.
namespace penstock::store {

void append_state(std::string& out, const algorithms::State& state);

// Empty if the bytes hold no valid state.
std::optional<algorithms::State> read_state(ByteReader& bytes);

}  // namespace penstock::store
