#pragma once

#include "config/limit_compiler.hpp"

// Validates a specification, and turns it into the policy model. Each function throws a ConfigError.
namespace penstock::config {

// Adds the policies to `set`, whose declared attributes must be there already.
void compile_policies(const std::vector<PolicySpec>& specs, policy::PolicySet& set,
                      std::vector<Warning>& warnings);

// Adds the attribute if it is new.
policy::AttributeId intern_attribute(const Text& name, policy::PolicySet& set);

// Adds a range, an address, or the ranges of a name such as `private`.
void add_ranges(const Text& text, std::vector<net::IpRange>& ranges);

}  // namespace penstock::config
