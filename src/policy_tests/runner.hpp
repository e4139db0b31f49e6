#pragma once

#include "policy_tests/test_file.hpp"

namespace penstock::policy_tests {

struct Failure {
  config::Place place;               // Of the step.
  std::string message;               // What was expected, and what happened.
  std::vector<std::string> details;  // Lines on the clock, the decision and each of its limits.
};

struct CaseResult {
  std::optional<Failure> failure;
  std::vector<config::Place> unrouted_steps;  // These passed under `always`, but met no route.
};

// Runs a case on an empty memory store and a fake clock, up to the first step that fails. `policies` must be
// the set that the case was read for.
CaseResult run_case(const Case& test, const std::shared_ptr<const policy::PolicySet>& policies);

}  // namespace penstock::policy_tests
