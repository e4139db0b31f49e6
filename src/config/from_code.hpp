#pragma once

#include "config/config.hpp"
#include "penstock/policy.hpp"

namespace penstock::config {

// By way of the policy file's text, so that both meet the same checks.
Result<Config> load_policies(const std::vector<Policy>& policies, const Overrides& overrides);

}  // namespace penstock::config
