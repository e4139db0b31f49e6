#pragma once

#include "server/frontend.hpp"

namespace penstock::server::proxy {

// Decides each of a client's requests, and passes those that are admitted on to the app.
Result<std::unique_ptr<Frontend>> make_frontend(ThreadContext& context, ConnectionList& connections);

}  // namespace penstock::server::proxy
