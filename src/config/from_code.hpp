#pragma once

#include "config/config.hpp"
#include "penstock/policy.hpp"

namespace penstock::config {

// Applies the same validation as for a policy file.
Result<Config> load_policies(const std::vector<Policy>& policies, const Overrides& overrides);

}  // namespace penstock::config
