#pragma once

#include "config/values.hpp"

namespace penstock::config {

// Reads the `envoy` section, and the files of Envoy's rate limit service that it or the overrides name.
// Throws a Fault for the section's mistakes, and returns an error for those of the other files.
std::optional<Error> read_envoy(const Node& root, const Context& context, policy::PolicySet& set,
                                std::vector<Advice>& warnings);

}  // namespace penstock::config
