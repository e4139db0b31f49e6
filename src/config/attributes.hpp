#pragma once

#include "config/values.hpp"
#include "policy/policy.hpp"

namespace penstock::config {

const std::string& read_header_name(const Node& node);

// Reads `jwt` and `attributes`. Throws a ConfigError.
void read_attributes(const Node& root, const Context& context, policy::PolicySet& set);

}  // namespace penstock::config
