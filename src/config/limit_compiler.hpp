#pragma once

#include "config/spec.hpp"
#include "policy/policy.hpp"

// Validates one limit's specification, apart from any policy. Each function throws a ConfigError.
namespace penstock::config {

// Returns the name of a policy, a limit or an attribute, if it is safe in keys, headers and logs.
const std::string& check_name(const Text& name, std::string_view what);

// Compiles all of a limit but the keys that name attributes.
policy::Limit compile_limit(const LimitSpec& spec);

// Applies an override's numbers to a limit.
policy::LimitValues compile_override(const policy::Limit& limit, const NumbersSpec& numbers);

// Applies `burst`, `queue` or `max`, and checks the rule as a whole.
void apply_capacity(const NumbersSpec& numbers, algorithms::Rule& rule);

}  // namespace penstock::config
