#pragma once

#include "server/frontend.hpp"

namespace penstock::server::admin {

// Serves /healthz, /readyz, /metrics, the dashboard and the admin API.
Result<std::unique_ptr<Frontend>> make_frontend(ThreadContext& context, ConnectionList& connections);

}  // namespace penstock::server::admin
