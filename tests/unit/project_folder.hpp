#pragma once

#include <string>

namespace penstock::test {

// The absolute path of a file in the checkout.
std::string project_path(const std::string& relative);

}  // namespace penstock::test
