#pragma once

#include "engine/worker.hpp"
#include "penstock/decision.hpp"
#include "policy/policy.hpp"

namespace penstock::engine {

// Returns a copy of a decided job's verdict that owns its text.
Decision to_decision(const Job& job, policy::HeaderStyles styles);

// Like to_decision(), but reuses the memory that `decision` already has.
void write_decision(const Job& job, policy::HeaderStyles styles, Decision& decision, std::string& scratch);

Admission to_admission(const Verdict& verdict);

}  // namespace penstock::engine
