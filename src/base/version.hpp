#pragma once

#include <string_view>

namespace penstock {

inline constexpr std::string_view version = "0.2.0";  // The build reads it from here.

}  // namespace penstock
