#pragma once

#include <memory>

#include "server/http/connection.hpp"

namespace penstock::server {

// /v1/check, /v1/settle, /v1/auth, /v1/auth/nginx and /healthz; and Envoy's /json and /healthcheck.
std::unique_ptr<Connection> make_api_connection(Site& site, Arrival arrival);

// /healthz, /readyz, /metrics, the dashboard and the admin API.
std::unique_ptr<Connection> make_admin_connection(Site& site, Arrival arrival);

}  // namespace penstock::server
