#pragma once

#include <string_view>

// Lines on standard error. Thread-safe. Pass strangers' text through quote() first.
namespace penstock::log {

void info(std::string_view line);
void warn(std::string_view line);
void error(std::string_view line);

}  // namespace penstock::log
