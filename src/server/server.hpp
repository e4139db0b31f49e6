#pragma once

#include "server/frontend.hpp"
#include "server/reloader.hpp"

namespace penstock::server {

// Serves until server.drain_delay after SIGTERM or SIGINT, and then drains. A second signal stops it at once.
std::optional<Error> serve(const config::Config& config, std::span<const ListenerKind> kinds, Load load);

}  // namespace penstock::server
