#pragma once

#include "server/peer.hpp"

namespace penstock::server::resp {

// CL.THROTTLE and DEL, for Redis's clients.
std::unique_ptr<Connection> make_connection(Site& site, Arrival arrival);

}  // namespace penstock::server::resp
