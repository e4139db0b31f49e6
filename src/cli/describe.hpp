#pragma once

#include <string>

#include "policy/policy.hpp"

namespace penstock::cli {

// A table of every limit and override, with the most that each admits in any span of its window.
std::string describe(const policy::PolicySet& set);

}  // namespace penstock::cli
