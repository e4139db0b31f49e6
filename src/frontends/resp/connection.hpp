#pragma once

#include "server/frontend.hpp"

namespace penstock::server::resp {

// Serves redis-cell's CL.THROTTLE to Redis clients.
Result<std::unique_ptr<Frontend>> make_frontend(ThreadContext& context, ConnectionList& connections);

}  // namespace penstock::server::resp
