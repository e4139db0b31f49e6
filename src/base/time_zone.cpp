#include "base/time_zone.hpp"

#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/text.hpp"
#include "base/time_zone_rules.hpp"

namespace penstock {
namespace {

// Abseil would also open any path, and the machine's own zone, on which a fleet may disagree.
bool is_zone_name(const std::string& name) {
  return is_word(name, "/_+-") && is_letter(name.front()) && name != "localtime" &&
         name.find("//") == std::string::npos;
}

bool is_system_zone(const std::string& name) {
  const char* const folder = std::getenv("TZDIR");
  std::error_code ignored;
  return std::filesystem::is_regular_file(
      std::filesystem::path(folder != nullptr ? folder : "/usr/share/zoneinfo") / name, ignored);
}

struct LoadedZones {
  std::mutex mutex;
  std::map<std::string, TimeZone::Rules> by_name;
};

}  // namespace

// The static program replaces this definition with the one in static/time_zones.cpp.
[[gnu::weak]] bool is_built_in_zone(std::string_view /*name*/) { return false; }

std::optional<TimeZone> TimeZone::find(const std::string& name) {
  if (equal_ignoring_case(name, "UTC")) {
    return TimeZone();
  }
  // The table is never destroyed, since a static Limiter may still use its zones as the program exits.
  static auto* const loaded = new LoadedZones;
  const std::scoped_lock lock(loaded->mutex);
  if (const auto known = loaded->by_name.find(name); known != loaded->by_name.end()) {
    return TimeZone(known->second);
  }
  // Abseil remembers every name that it is asked for, and names also come from callers' tickets. To bound
  // that memory, it is asked only for zones that exist.
  const bool exists = is_zone_name(name) && (is_system_zone(name) || is_built_in_zone(name));
  Rules rules;
  if (!exists || !absl::LoadTimeZone(name, &rules.zone)) {
    return std::nullopt;
  }
  return TimeZone(loaded->by_name.emplace(name, rules).first->second);
}

const TimeZone::Rules& TimeZone::rules() const {
  static const Rules utc{absl::UTCTimeZone()};
  return rules_ != nullptr ? *rules_ : utc;
}

std::string TimeZone::name() const { return rules().zone.name(); }

}  // namespace penstock
