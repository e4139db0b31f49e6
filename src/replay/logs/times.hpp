#pragma once

#include <optional>
#include <string_view>

#include "base/time.hpp"

namespace penstock::replay {

// Reads `10/Oct/2026:13:55:36 -0700`, ISO 8601, or Unix time in seconds or a smaller SI unit, each with any
// fraction. Without a zone it is UTC. Empty outside 1970 to 2199.
std::optional<Instant> parse_log_time(std::string_view text);

}  // namespace penstock::replay
