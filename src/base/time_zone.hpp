#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace penstock {

// A handle to an IANA time zone, by default UTC. A zone is loaded once and then never freed.
class TimeZone {
 public:
  // Defined in time_zone_rules.hpp, so that few files need the time library's headers.
  struct Rules;

  TimeZone() = default;

  // The zone with this IANA name, from the system's database or else the program's own. Thread-safe.
  static std::optional<TimeZone> find(const std::string& name);

  [[nodiscard]] const Rules& rules() const;
  [[nodiscard]] std::string name() const;

  friend bool operator==(const TimeZone&, const TimeZone&) = default;

 private:
  explicit TimeZone(const Rules& rules) : rules_(&rules) {}

  const Rules* rules_ = nullptr;  // Null for UTC.
};

// Only the static program has built-in zones.
bool is_built_in_zone(std::string_view name);

}  // namespace penstock
