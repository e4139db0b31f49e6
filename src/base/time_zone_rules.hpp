#pragma once

#include <absl/time/time.h>

#include "base/time_zone.hpp"

namespace penstock {

struct TimeZone::Rules {
  absl::TimeZone zone;
};

}  // namespace penstock
