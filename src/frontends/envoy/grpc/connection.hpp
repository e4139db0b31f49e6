#pragma once

#include "server/frontend.hpp"

namespace penstock::server::grpc {

// Serves Envoy's rate limit service and the standard health service over HTTP/2.
Result<std::unique_ptr<Frontend>> make_frontend(ThreadContext& context, ConnectionList& connections);

}  // namespace penstock::server::grpc
