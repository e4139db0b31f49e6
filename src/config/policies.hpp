#pragma once

#include <vector>

#include "config/yaml.hpp"
#include "policy/policy.hpp"

namespace penstock::config {

// Something that is allowed but seldom meant: `cause; remedy`.
struct Warning {
  Place place;
  std::string message;
};

// The name of a policy, a limit or an attribute, which is safe in keys, headers and logs.
const std::string& read_name(const Node& node, std::string_view what);

// Applies a limit's `burst`, `queue` or `max`, and checks the rule as a whole.
void read_capacity(const Node& node, algorithms::Rule& rule);

// Adds the attribute if it is new.
policy::AttributeId read_attribute_name(const Node& node, policy::PolicySet& set);

// A range, an address, or a name such as `private`.
void read_ranges(const Node& node, std::vector<net::IpRange>& ranges);

// Reads the `policies` section into `set`, whose declared attributes must be there already.
void read_policies(const Node& section, policy::PolicySet& set, std::vector<Warning>& warnings);

}  // namespace penstock::config
