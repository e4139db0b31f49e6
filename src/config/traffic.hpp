#pragma once

#include "config/policy_compiler.hpp"
#include "config/policy_yaml.hpp"
#include "config/values.hpp"

// Reads the sections that map HTTP traffic to policies. Each throws a ConfigError.
namespace penstock::config {

void read_client_ip(const Node& section, const Context& context, policy::ClientIp& client_ip);
void read_header_styles(const Node& section, policy::HeaderStyles& styles);

// `always` and `routes`, after the policies.
void read_routes(const Node& root, policy::PolicySet& set);

}  // namespace penstock::config
