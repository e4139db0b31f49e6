#include "frontends/admin/access.hpp"

#include "base/text.hpp"
#include "policy/path.hpp"
#include "server/access.hpp"

namespace penstock::server::admin {
namespace {

// Without a token, a web page could reach this port through the operator's browser, by CSRF or DNS rebinding.
std::variant<Caller, http::RequestError> check_origin(const config::Listener& listener,
                                                      const http::Head& head) {
  const std::string_view given = head.value("Host");
  std::string host(given);
  policy::clean_host(host);
  const bool own_host = host.empty() || host == "localhost" || net::IpAddress::parse(host) ||
                        (listener.address && equal_ignoring_case(host, listener.address->host)) ||
                        (listener.tls && !listener.tls->ca_file.empty());
  const bool own_origin = std::ranges::all_of(head.headers, [&](const http::Header& header) {
    return !equal_ignoring_case(header.name, "Origin") ||
           (!given.empty() && equal_ignoring_case(policy::authority_of(header.value), given));
  });
  if (own_host && own_origin) {
    return Caller{};
  }
  return http::RequestError{
      403,
      {"foreign_origin",
       "the admin port has no token, so it refuses a foreign Host or Origin; reach it by its "
       "address, or give it a token"}};
}

}  // namespace

std::variant<Caller, http::RequestError> identify_caller(const config::Listener& listener,
                                                         const http::Head& head) {
  if (listener.token.empty() && listener.named_tokens.empty()) {
    return check_origin(listener, head);
  }
  // Prometheus has a setting for the Authorization header, and none for ours.
  const std::string_view authorization = head.value("Authorization");
  const std::string_view bearer =
      equal_ignoring_case(authorization.substr(0, 7), "Bearer ") ? trim(authorization.substr(7)) : "";
  for (const std::string_view shown : {head.value("X-Penstock-Token"), bearer}) {
    if (!shown.empty() && equal_secrets(listener.token, shown)) {
      return Caller{};
    }
    for (const config::NamedToken& named : listener.named_tokens) {
      if (!shown.empty() && equal_secrets(named.token, shown)) {
        return Caller{.name = named.name, .may_write = named.may_write};
      }
    }
  }
  return wrong_token();
}

}  // namespace penstock::server::admin
