#include "base/time.hpp"

#include <absl/time/time.h>

#include <algorithm>

#include "base/text.hpp"

namespace penstock {

std::string format_time(Instant time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixMicros(unix_micros(time)), absl::UTCTimeZone());
}

std::optional<Instant> parse_time(std::string text) {
  if (text.size() > 10 && text[10] == ' ') {
    text[10] = 'T';
  }
  std::ranges::transform(text, text.begin(), to_upper);
  absl::Time parsed;
  if (text.find('-') != 4 || !absl::ParseTime(absl::RFC3339_full, text, &parsed, nullptr)) {
    return std::nullopt;
  }
  const Instant time = from_unix_micros(absl::ToUnixMicros(parsed));
  return time >= Instant{} && time < latest_instant ? std::optional{time} : std::nullopt;
}

}  // namespace penstock
