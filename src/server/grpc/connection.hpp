#pragma once

#include "server/peer.hpp"

namespace penstock::server::grpc {

// Envoy's ShouldRateLimit, and the health service.
std::unique_ptr<Connection> make_connection(Site& site, Arrival arrival);

}  // namespace penstock::server::grpc
