#pragma once

#include "server/frontend.hpp"

namespace penstock::server::api {

// Serves /v1/check, /v1/settle, /v1/auth, /v1/auth/nginx and /healthz, and Envoy's /json and /healthcheck.
Result<std::unique_ptr<Frontend>> make_frontend(ThreadContext& context, ConnectionList& connections);

}  // namespace penstock::server::api
