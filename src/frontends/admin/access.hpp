#pragma once

#include <variant>

#include "config/config.hpp"
#include "net/http/parser.hpp"

namespace penstock::server::admin {

// Whom a request's token stands for.
struct Caller {
  std::string_view name{};  // Empty for the listener's own token, and where none is needed.
  bool may_write = true;
};

// Returns the caller, or why the request may not use the admin port. The name belongs to the listener.
std::variant<Caller, http::RequestError> identify_caller(const config::Listener& listener,
                                                         const http::Head& head);

}  // namespace penstock::server::admin
