#pragma once

#include <optional>

#include "identity/fields.hpp"
#include "identity/remote_values.hpp"
#include "net/http/parser.hpp"
#include "policy/resolver.hpp"

// From an HTTP request to its limits: who sent it, and which routes it meets.
namespace penstock::identity {

// The most of a body that is read only to search it for `_method`.
inline constexpr std::size_t max_body_searched_for_method = 64 << 10;

struct Request {
  const http::Head& head;
  std::string_view method{};
  std::string_view target{};
  std::string_view host{};
  net::IpAddress client{};
  bool via_trusted = false;           // The request's peer is a trusted proxy.
  std::optional<Body> body{};         // Empty if the body is unavailable.
  std::string_view unreadable_hop{};  // An entry from a trusted proxy that is no address.
};

// Scratch space for the lines of one header.
using HeaderLines = std::vector<std::string_view>;

// Fills in the request that a gateway asks about in X-Forwarded-Method, -Uri, -Host and -For.
std::optional<http::RequestError> read_forwarded(const policy::ClientIp& client_ip, Request& request,
                                                 HeaderLines& lines);

// Fills in only the client, from X-Forwarded-For.
std::optional<http::RequestError> read_forwarded_client(const policy::ClientIp& client_ip, Request& request,
                                                        HeaderLines& lines);

// Fills in the request that came straight from `peer`.
std::optional<http::RequestError> read_direct(const policy::ClientIp& client_ip, const net::IpAddress& peer,
                                              Request& request, HeaderLines& lines);

// Returns the client behind a logged peer and its forwarding header, or nothing if `peer` is no address.
std::optional<net::IpAddress> logged_client(const policy::ClientIp& client_ip, std::string_view peer,
                                            std::string_view forwarded);

// How the limits could depend on the body.
enum class BodyUse : std::uint8_t { none, method, attribute };
BodyUse use_of_body(const Request& request, const policy::PolicySet& set, policy::Resolver& resolver);

// Fills an empty Charge with the limits of every route that the request could be taken for. Unless `remote`
// is then complete, the limits that depend on what it lacks are left out.
std::optional<http::RequestError> resolve_request(const Request& request, const policy::PolicySet& set,
                                                  policy::Resolver& resolver, RemoteValues& remote,
                                                  store::Transaction& transaction);

// Turns an error whose cause is the configuration into one that a public client may see.
http::RequestError for_operator(Error error);

}  // namespace penstock::identity
