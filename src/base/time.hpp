#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace penstock {

using Micros = std::chrono::microseconds;

// Shared state follows the store's wall clock; deadlines follow the monotonic one.
using Instant = std::chrono::sys_time<Micros>;
using Monotonic = std::chrono::steady_clock;
using Deadline = Monotonic::time_point;
using Clock = std::function<Instant()>;

inline constexpr Instant latest_instant = std::chrono::sys_days{std::chrono::year{2200} / 1 / 1};

// Lua counts in doubles, which skip integers beyond 2^53.
static_assert(latest_instant.time_since_epoch().count() < (std::int64_t{1} << 53));

inline Instant system_now() { return std::chrono::floor<Micros>(std::chrono::system_clock::now()); }

constexpr std::int64_t unix_micros(Instant instant) { return instant.time_since_epoch().count(); }
constexpr Instant from_unix_micros(std::int64_t micros) { return Instant{Micros{micros}}; }

constexpr std::int64_t ceil_millis(Micros span) {
  return std::chrono::ceil<std::chrono::milliseconds>(span).count();
}
constexpr std::int64_t ceil_seconds(Micros span) {
  return std::chrono::ceil<std::chrono::seconds>(span).count();
}

// RFC 3339 in UTC, cut to the second.
std::string format_time(Instant time);

// Reads RFC 3339, also with a space before the time. Empty outside 1970 to 2199.
std::optional<Instant> parse_time(std::string text);

}  // namespace penstock
