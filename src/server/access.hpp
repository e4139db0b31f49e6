#pragma once

#include "base/crypto.hpp"
#include "config/config.hpp"
#include "net/http/parser.hpp"

namespace penstock::server {

inline http::RequestError wrong_token() {
  return {401, {"unauthorized", "the token is missing or wrong; send it in X-Penstock-Token"}};
}

// Why the request may not use this listener, if it may not.
inline std::optional<http::RequestError> check_token(const config::Listener& listener,
                                                     const http::Head& head) {
  if (listener.token.empty() || equal_secrets(listener.token, head.value("X-Penstock-Token"))) {
    return std::nullopt;
  }
  return wrong_token();
}

}  // namespace penstock::server
