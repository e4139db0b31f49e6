#pragma once

#include <optional>

#include "policy/query.hpp"
#include "server/http/parser.hpp"

// Who an HTTP request is from: its address and its attributes.
namespace penstock::server {

// Describes to `query`, which has been started, the request that a gateway asks about in the headers
// X-Forwarded-Method, -Uri, -Host and -For.
std::optional<http::Fault> describe_forwarded(const http::Head& head, const policy::PolicySet& set,
                                              policy::Query& query);

}  // namespace penstock::server
