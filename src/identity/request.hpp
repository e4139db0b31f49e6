#pragma once

#include <optional>

#include "identity/fields.hpp"
#include "net/http/parser.hpp"
#include "policy/resolver.hpp"

// From an HTTP request to its limits: who sent it, and which routes it meets.
namespace penstock::identity {

// The most of a body that is searched for fields.
inline constexpr std::size_t max_searched_body = 64 << 10;

struct Request {
  const http::Head& head;
  std::string_view method{};
  std::string_view target{};
  std::string_view host{};
  net::IpAddress client{};
  bool via_trusted = false;    // The request's peer is a trusted proxy.
  std::optional<Body> body{};  // Empty if the body is unavailable.
};

// Scratch space for the lines of one header.
using HeaderLines = std::vector<std::string_view>;

// Fills in the request that a gateway asks about in X-Forwarded-Method, -Uri, -Host and -For.
std::optional<http::RequestError> read_forwarded(const policy::ClientIp& client_ip, Request& request,
                                                 HeaderLines& lines);

// Fills in the request that came straight from `peer`.
std::optional<http::RequestError> read_direct(const policy::ClientIp& client_ip, const net::IpAddress& peer,
                                              Request& request, HeaderLines& lines);

// The client behind a logged request. `peer` may also be a whole X-Forwarded-For. Empty if it is no address.
std::optional<net::IpAddress> logged_client(const policy::ClientIp& client_ip, std::string_view peer,
                                            std::string_view forwarded);

// Whether the limits could depend on the body.
bool needs_body(const Request& request, const policy::PolicySet& set, policy::Resolver& resolver);

// Fills an empty Charge with the limits of every route that the request could be taken for.
std::optional<http::RequestError> resolve_request(const Request& request, const policy::PolicySet& set,
                                                  policy::Resolver& resolver,
                                                  store::Transaction& transaction);

}  // namespace penstock::identity
