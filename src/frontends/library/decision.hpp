#pragma once

#include "engine/worker.hpp"
#include "penstock/decision.hpp"
#include "policy/policy.hpp"

namespace penstock::engine {

// A copy of a decided job's verdict that owns its text.
Decision to_decision(const Job& job, policy::HeaderStyles styles);

// The same, into the room that `decision` has.
void write_decision(const Job& job, policy::HeaderStyles styles, Decision& decision, std::string& scratch);

Admission to_admission(const Verdict& verdict);

}  // namespace penstock::engine
