#include "replay/logs/times.hpp"

#include <absl/time/time.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/text.hpp"

namespace penstock::replay {
namespace {

constexpr std::array layouts{
    "%d/%b/%Y:%H:%M:%E*S",    // nginx and Apache
    "%Y-%m-%d%ET%H:%M:%E*S",  // ISO 8601
    "%Y-%m-%d %H:%M:%E*S",    // SQL
    "%Y/%m/%d %H:%M:%E*S",    // Go, and nginx's error log
    "%d/%b/%Y %H:%M:%E*S",    // Django and Werkzeug
    "%Y/%m/%d%ET%H:%M:%E*S", "%d/%b/%Y%ET%H:%M:%E*S",
};

std::optional<Instant> read_civil(std::string_view written) {
  std::string text(written);
  std::ranges::replace(text, ',', '.');
  for (const char* zone : {" %Ez", ""}) {
    for (const char* layout : layouts) {
      if (absl::Time time;
          is_digit(text.front()) && absl::ParseTime(std::string(layout) + zone, text, &time, nullptr)) {
        return from_unix_micros(absl::ToUnixMicros(time));
      }
    }
  }
  return std::nullopt;
}

std::optional<Instant> read_unix(std::string_view written) {
  long double number = 0;
  const auto [end, error] = std::from_chars(written.begin(), written.end(), number);
  if (error != std::errc() || end != written.end() || !std::isfinite(number) || number < 0 ||
      number > 1e19L) {
    return std::nullopt;
  }
  while (number > 1e11L) {
    number /= 1000;
  }
  // A tenth of a microsecond makes up for the binary fraction.
  return from_unix_micros(static_cast<std::int64_t>(number * 1e6L + 0.1L));
}

}  // namespace

std::optional<Instant> parse_log_time(std::string_view text) {
  const bool civil = text.size() >= 19 && text.find(':') != std::string_view::npos;
  const std::optional<Instant> time = civil ? read_civil(text) : read_unix(text);
  return time >= Instant{} && time < latest_instant ? time : std::nullopt;
}

}  // namespace penstock::replay
