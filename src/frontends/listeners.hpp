#pragma once

#include "server/frontend.hpp"

namespace penstock::server {

// The front end of each of config::listener_settings, in the order in which they open.
std::span<const ListenerKind> listener_kinds();

}  // namespace penstock::server
