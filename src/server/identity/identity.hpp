#pragma once

#include <optional>

#include "policy/query.hpp"
#include "server/http/parser.hpp"
#include "server/identity/fields.hpp"

// From an HTTP request to its charges: who sent it, and which routes it meets.
namespace penstock::server::identity {

// The most of a body that is searched for fields.
inline constexpr std::size_t max_searched_body = 64 << 10;

struct Request {
  const http::Head& head;
  std::string_view method{};
  std::string_view target{};
  std::string_view host{};
  net::IpAddress client{};
  bool via_trusted = false;    // Its peer is a trusted proxy.
  std::optional<Body> body{};  // Empty where it is not ours to see.
};

// Fills in the request that a gateway asks about in X-Forwarded-Method, -Uri, -Host and -For.
std::optional<http::Fault> read_forwarded(const policy::ClientIp& client_ip, Request& request);

// Fills in the request that came straight from `peer`.
std::optional<http::Fault> read_direct(const policy::ClientIp& client_ip, const net::IpAddress& peer,
                                       Request& request);

// Whether the charges could depend on the body.
bool needs_body(const Request& request, const policy::PolicySet& set, policy::Query& query);

// Clears `bill` and fills it.
std::optional<http::Fault> write_bill(const Request& request, const policy::PolicySet& set,
                                      policy::Query& query, store::Bill& bill);

}  // namespace penstock::server::identity
