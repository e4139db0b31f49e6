#pragma once

#include "config/config.hpp"

namespace penstock::server::envoy {

// Reads the `envoy` section, and the files of Envoy's rate limit service that it names. It is a
// config::ReadEnvoy.
std::optional<Error> read_files(const config::Node& section, const config::Context& context,
                                policy::PolicySet& set, std::vector<config::Advice>& warnings);

}  // namespace penstock::server::envoy
