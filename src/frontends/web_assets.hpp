#pragma once

#include <string_view>

// The files of web/, and Chart.js as `chart.js`, built into the program.
namespace penstock::web {

// Empty if there is none of this name.
std::string_view asset(std::string_view name);

}  // namespace penstock::web
