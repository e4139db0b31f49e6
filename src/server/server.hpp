#pragma once

#include <optional>

#include "config/config.hpp"
#include "server/reloader.hpp"

namespace penstock::server {

// Serves until SIGTERM or SIGINT, and then drains. A second signal cuts the drain short.
std::optional<Error> serve(const config::Config& config, Load load);

}  // namespace penstock::server
