#include "algorithms/calendar.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "base/time_zone_rules.hpp"

namespace penstock::algorithms {
namespace {

constexpr std::array<std::string_view, 4> units{"day", "week", "month", "year"};

// The period that starts at the civil time `first`, and is `step` of its units long.
template <typename Civil>
Period period_from(Civil first, int step, absl::TimeZone zone, Instant now) {
  const auto start_of = [&](Civil civil) {
    return from_unix_micros(absl::ToUnixMicros(absl::FromCivil(civil, zone)));
  };
  Period period{.starts_at = start_of(first), .ends_at = start_of(first + step)};
  // Clocks set back across midnight show the old date again, but the new period has begun.
  if (period.ends_at <= now) {
    period = {.starts_at = period.ends_at, .ends_at = start_of(first + step + step)};
  }
  return period;
}

}  // namespace

Period Calendar::period_at(Instant now) const {
  const absl::TimeZone zone = zone_.rules().zone;
  const absl::CivilDay today = absl::ToCivilDay(absl::FromUnixMicros(unix_micros(now)), zone);
  switch (unit_) {
    case Unit::day:
      return period_from(today, 1, zone, now);
    case Unit::week:
      return period_from(absl::PrevWeekday(today + 1, absl::Weekday::monday), 7, zone, now);
    case Unit::month:
      return period_from(absl::CivilMonth(today), 1, zone, now);
    case Unit::year:
      break;
  }
  return period_from(absl::CivilYear(today), 1, zone, now);
}

std::string Calendar::name() const {
  return std::string(units.at(static_cast<std::size_t>(unit_))) + "@" + zone_.name();
}

std::optional<Calendar> Calendar::from_name(std::string_view name) {
  const auto* const unit = std::ranges::find(units, take_until(name, '@'));
  const std::optional<TimeZone> zone = TimeZone::find(std::string(name));
  return unit != units.end() && zone ? std::optional{Calendar(static_cast<Unit>(unit - units.begin()), *zone)}
                                     : std::nullopt;
}

}  // namespace penstock::algorithms
