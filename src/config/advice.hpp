#pragma once

#include <vector>

#include "config/policy_compiler.hpp"
#include "config/policy_yaml.hpp"

namespace penstock::config {

// Warns of the ways in which a client could dodge the routes' limits. `root` has been read into `set`.
void advise_on_identity(const Node& root, const policy::PolicySet& set, bool proxying,
                        std::vector<Warning>& warnings);

}  // namespace penstock::config
