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

std::optional<Instant> if_in_range(std::int64_t micros) {
  const Instant time = from_unix_micros(micros);
  return time >= Instant{} && time < latest_instant ? std::optional{time} : std::nullopt;
}

std::optional<Instant> try_layouts(const std::string& text) {
  for (const char* zone : {" %Ez", ""}) {
    for (const char* layout : layouts) {
      if (absl::Time time;
          is_digit(text[0]) && absl::ParseTime(std::string(layout) + zone, text, &time, nullptr)) {
        return if_in_range(absl::ToUnixMicros(time));
      }
    }
  }
  return std::nullopt;
}

std::optional<Instant> parse_unix(std::string_view written) {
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
  return if_in_range(static_cast<std::int64_t>(number * 1e6L + 0.1L));
}

}  // namespace

std::optional<Instant> LogTimeParser::parse(std::string_view text) {
  if (text != last_text_) {
    last_text_ = text;
    const bool civil = text.size() >= 19 && text.find(':') != std::string_view::npos;
    last_time_ = civil ? parse_civil(text) : parse_unix(text);
  }
  return last_time_;
}

// The fraction is read here and the second by Abseil, so that the second can be cached.
std::optional<Instant> LogTimeParser::parse_civil(std::string_view text) {
  text = text.substr(0, text.find('\0'));  // Abseil reads no further.
  const std::string_view whole(text.begin(),
                               std::ranges::find_if(text, [](char c) { return c == '.' || c == ','; }));
  std::string_view rest = text.substr(whole.size());
  scratch_ = whole;
  Micros fraction{};
  if (rest.size() > 1 && is_digit(rest[1])) {
    scratch_ += ".0";
    rest.remove_prefix(1);
    for (Micros unit{100'000}; !rest.empty() && is_digit(rest.front()); unit /= 10) {
      fraction += unit * (rest.front() - '0');
      rest.remove_prefix(1);
    }
  }
  scratch_ += rest;
  if (scratch_ != second_text_) {
    second_text_ = scratch_;
    second_ = try_layouts(scratch_);
  }
  // All of a leap second counts as the start of the next minute.
  return second_ && !whole.ends_with("60") ? *second_ + fraction : second_;
}

}  // namespace penstock::replay
