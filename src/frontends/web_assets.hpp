#pragma once

#include <string_view>

// The files of web/, and Chart.js as `chart.js`, built into the program.
namespace penstock::web {

// Returns the file's content, or an empty view if no file has this name.
std::string_view asset(std::string_view name);

}  // namespace penstock::web
