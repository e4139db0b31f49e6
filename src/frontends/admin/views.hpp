#pragma once

#include <string>

#include "server/thread_context.hpp"

namespace penstock::server::admin {

// In Prometheus's text format.
std::string render_metrics(const ThreadContext& context);

// In JSON, for the dashboard.
std::string status(const ThreadContext& context);

}  // namespace penstock::server::admin
