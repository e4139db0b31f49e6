#pragma once

#include <memory>

#include "server/http/connection.hpp"

namespace penstock::server::proxy {

// Decides each of a client's requests, and passes on those that are admitted.
std::unique_ptr<Connection> make_connection(Site& site, Arrival arrival);

}  // namespace penstock::server::proxy
