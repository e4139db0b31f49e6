#include "algorithms/calendar.hpp"

#include <cctz/civil_time.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/text.hpp"

namespace penstock::algorithms {
namespace {

constexpr std::array<std::string_view, 4> units{"day", "week", "month", "year"};

template <typename Civil>
Period period_from(Civil first, int step, const cctz::time_zone& zone, Instant now) {
  Period period{.starts_at = cctz::convert(first, zone), .ends_at = cctz::convert(first + step, zone)};
  // Clocks set back across midnight show the old date again, but the new period has begun.
  if (period.ends_at <= now) {
    period = {.starts_at = period.ends_at, .ends_at = cctz::convert(first + step + step, zone)};
  }
  return period;
}

}  // namespace

std::optional<cctz::time_zone> Calendar::find_zone(const std::string& name) {
  // cctz would also open any path, and the machine's own zone, on which a fleet may disagree.
  const bool plain = is_word(name, "/_+-") && is_letter(name.front()) && name != "localtime";
  if (equal_ignoring_case(name, "UTC")) {
    return cctz::utc_time_zone();
  }
  // It also remembers every name that it is asked for, so it is asked only for those that exist.
  const char* const folder = std::getenv("TZDIR");
  std::error_code error;
  cctz::time_zone zone;
  const bool found =
      plain && name.find("//") == std::string::npos &&
      std::filesystem::is_regular_file(
          std::filesystem::path(folder != nullptr ? folder : "/usr/share/zoneinfo") / name, error) &&
      cctz::load_time_zone(name, &zone);
  return found ? std::optional{zone} : std::nullopt;
}

Period Calendar::period_at(Instant now) const {
  const cctz::civil_day today(cctz::convert(std::chrono::floor<std::chrono::seconds>(now), zone_));
  switch (unit_) {
    case Unit::day:
      return period_from(today, 1, zone_, now);
    case Unit::week:
      return period_from(cctz::prev_weekday(today + 1, cctz::weekday::monday), 7, zone_, now);
    case Unit::month:
      return period_from(cctz::civil_month(today), 1, zone_, now);
    case Unit::year:
      break;
  }
  return period_from(cctz::civil_year(today), 1, zone_, now);
}

std::string Calendar::name() const {
  return std::string(units.at(static_cast<std::size_t>(unit_))) + "@" + zone_.name();
}

std::optional<Calendar> Calendar::from_name(std::string_view name) {
  const auto* const unit = std::ranges::find(units, take_until(name, '@'));
  const std::optional<cctz::time_zone> zone = find_zone(std::string(name));
  return unit != units.end() && zone ? std::optional{Calendar(static_cast<Unit>(unit - units.begin()), *zone)}
                                     : std::nullopt;
}

}  // namespace penstock::algorithms
