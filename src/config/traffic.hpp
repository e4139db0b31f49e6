#pragma once

#include "config/policies.hpp"
#include "config/values.hpp"

// The sections that say how HTTP traffic meets the policies. Each throws a Fault.
namespace penstock::config {

void read_client_ip(const Node& section, const Context& context, policy::ClientIp& client_ip);
void read_header_styles(const Node& section, policy::HeaderStyles& styles);

// `always` and `routes`, after the policies.
void read_routes(const Node& root, policy::PolicySet& set);

}  // namespace penstock::config
