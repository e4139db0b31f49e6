#pragma once

#include <string_view>

#include "base/time.hpp"

namespace penstock::replay {

// Whether the text starts with a date such as `2026-03-01`. This looks only at the dashes.
constexpr bool starts_as_iso_time(std::string_view text) {
  return text.size() >= 10 && text[4] == '-' && text[7] == '-';
}

// Reads `10/Oct/2026:13:55:36 -0700`, ISO 8601, or Unix time in seconds or a smaller SI unit, each with any
// fraction. Without a zone it is UTC. Empty outside 1970 to 2199.
// Trying the layouts is slow, so a time in the same second as the one before is not parsed again.
class LogTimeParser {
 public:
  std::optional<Instant> parse(std::string_view text);

 private:
  std::optional<Instant> parse_civil(std::string_view text);

  std::string last_text_;
  std::optional<Instant> last_time_;
  std::string second_text_;  // The last civil time, with its fraction written as `.0`.
  std::optional<Instant> second_;
  std::string scratch_;
};

}  // namespace penstock::replay
