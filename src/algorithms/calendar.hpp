#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"
#include "base/time_zone.hpp"

namespace penstock::algorithms {

struct Period {
  Instant starts_at;
  Instant ends_at;  // The first instant of the next period.
};

// Days, weeks from Monday, months or years, as a time zone's clocks show them.
class Calendar {
 public:
  enum class Unit : std::uint8_t { day, week, month, year };

  explicit Calendar(Unit unit, TimeZone zone = {}) : unit_(unit), zone_(zone) {}

  [[nodiscard]] Period period_at(Instant now) const;

  [[nodiscard]] TimeZone zone() const { return zone_; }

  // Such as "day@Europe/Berlin".
  [[nodiscard]] std::string name() const;

  static std::optional<Calendar> from_name(std::string_view name);

  friend bool operator==(const Calendar&, const Calendar&) = default;

 private:
  Unit unit_;
  TimeZone zone_;
};

}  // namespace penstock::algorithms
