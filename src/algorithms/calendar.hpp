#pragma once

#include <cctz/time_zone.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace penstock::algorithms {

struct Period {
  Instant starts_at;
  Instant ends_at;  // The first instant of the next period.
};

// Days, weeks from Monday, months or years, as a time zone's clocks show them.
class Calendar {
 public:
  enum class Unit : std::uint8_t { day, week, month, year };

  explicit Calendar(Unit unit, cctz::time_zone zone = cctz::utc_time_zone()) : unit_(unit), zone_(zone) {}

  // The zone with this IANA name.
  static std::optional<cctz::time_zone> find_zone(const std::string& name);

  [[nodiscard]] Period period_at(Instant now) const;

  [[nodiscard]] const cctz::time_zone& zone() const { return zone_; }

  // Such as "day@Europe/Berlin".
  [[nodiscard]] std::string name() const;

  static std::optional<Calendar> from_name(std::string_view name);

  friend bool operator==(const Calendar&, const Calendar&) = default;

 private:
  Unit unit_;
  cctz::time_zone zone_;
};

}  // namespace penstock::algorithms
