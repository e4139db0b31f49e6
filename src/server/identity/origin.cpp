#include <fmt/core.h>

#include <vector>

#include "server/identity/identity.hpp"

namespace penstock::server::identity {
namespace {

using http::Fault;
using http::Head;

constexpr std::string_view forwarded_for = "X-Forwarded-For";

Fault lacking(std::string_view name) {
  return {400, {"missing_header", fmt::format("header {} is missing; have the gateway set it", name)}};
}

std::vector<std::string_view>& lines_of(const Head& head, std::string_view name) {
  thread_local std::vector<std::string_view> lines;
  lines.clear();
  for (const http::Header& header : head.headers) {
    if (equal_ignoring_case(header.name, name) && !header.value.empty()) {
      lines.push_back(header.value);
    }
  }
  return lines;
}

// `hops` are the lines of X-Forwarded-For without the peer's own entry, where that has been taken off.
std::optional<Fault> find_client(const policy::ClientIp& client_ip, const net::IpAddress& peer,
                                 const std::vector<std::string_view>* hops, Request& request) {
  request.client = peer;
  request.via_trusted = client_ip.trusts(peer);
  if (request.via_trusted) {
    const bool use_hops = hops != nullptr && equal_ignoring_case(client_ip.header, forwarded_for);
    request.client = client_ip.walk(peer, use_hops ? *hops : lines_of(request.head, client_ip.header));
  } else if (client_ip.require_trusted) {
    return Fault{403, {"untrusted_peer", "the request did not come through a trusted proxy"}};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Fault> read_forwarded(const policy::ClientIp& client_ip, Request& request) {
  using Field = std::pair<std::string_view, std::string_view*>;
  for (const auto& [name, value] :
       {Field{"X-Forwarded-Method", &request.method}, Field{"X-Forwarded-Uri", &request.target},
        Field{"X-Forwarded-Host", &request.host}}) {
    for (const std::string_view line : lines_of(request.head, name)) {
      if (!value->empty() && *value != line) {
        return Fault{400,
                     {"conflicting_header",
                      fmt::format("header {} is given twice, with different values; send it once", name)}};
      }
      *value = line;
    }
    if (value->empty() && value != &request.host) {
      return lacking(name);
    }
  }
  std::vector<std::string_view>& hops = lines_of(request.head, forwarded_for);
  if (hops.empty()) {
    return lacking(forwarded_for);
  }
  const std::string_view last = trim(take_last(hops.back(), ','));
  // nginx writes `unix:` for a client on a Unix socket, which is on the gateway's own machine.
  const std::optional<net::IpAddress> peer =
      last == "unix:" ? net::IpAddress::loopback() : net::IpAddress::parse(last);
  if (!peer) {
    return Fault{400,
                 {"bad_attribute",
                  fmt::format("X-Forwarded-For ends in {}; have the gateway put its peer's address there",
                              quote(last))}};
  }
  return find_client(client_ip, *peer, &hops, request);
}

std::optional<Fault> read_direct(const policy::ClientIp& client_ip, const net::IpAddress& peer,
                                 Request& request) {
  request.method = request.head.method;
  request.target = request.head.target;
  request.host = request.head.value("Host");
  return find_client(client_ip, peer, nullptr, request);
}

}  // namespace penstock::server::identity
