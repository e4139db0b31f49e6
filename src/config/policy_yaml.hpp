#pragma once

#include "config/spec.hpp"
#include "config/yaml.hpp"

// Fills the specification from YAML. These throw a ConfigError only for a wrong shape, such as an unknown
// key.
namespace penstock::config {

Text read_text(const Node& node, std::string_view what);

// Reads a rate, or the keys `rate`, `burst`, `queue` and `max` of a map, whose other keys it ignores.
NumbersSpec read_numbers(const Node& node);

// Reads what an override gives one limit: `unlimited`, a rate, or a map of numbers.
NumbersSpec read_override_numbers(const Node& node);

// Reads the name of an algorithm that a policy may use.
Algorithm read_algorithm(const Node& node, bool rates_only);

std::vector<PolicySpec> read_policies(const Node& section);

}  // namespace penstock::config
