#include "base/error.hpp"
#include "identity/request.hpp"

namespace penstock::identity {
namespace {

using http::Head;
using http::RequestError;

constexpr std::string_view forwarded_for = "X-Forwarded-For";

RequestError missing_header(std::string_view name) {
  return {400, make_error("missing_header", "the request reached the rate limiter without header {}", name),
          fmt::format("header {} is missing; have the gateway set it", name)};
}

// With Pseudo IPv4, Cloudflare puts a class E address in place of an IPv6 one, and the real one in another
// header.
net::IpAddress behind_pseudo_ipv4(const policy::ClientIp& client_ip, const Head& head,
                                  const net::IpAddress& client) {
  const bool is_pseudo = client.is_v4() && client.bytes()[12] >= 240 &&
                         equal_ignoring_case(client_ip.header, "CF-Connecting-IP");
  return is_pseudo ? net::IpAddress::parse(head.value("CF-Connecting-IPv6")).value_or(client) : client;
}

HeaderLines& lines_of(const Head& head, std::string_view name, HeaderLines& lines) {
  lines.clear();
  for (const http::Header& header : head.headers) {
    if (equal_ignoring_case(header.name, name) && !header.value.empty()) {
      lines.push_back(header.value);
    }
  }
  return lines;
}

// If `has_hops`, `lines` holds X-Forwarded-For without the peer's own entry.
std::optional<RequestError> find_client(const policy::ClientIp& client_ip, const net::IpAddress& peer,
                                        bool has_hops, HeaderLines& lines, Request& request) {
  request.client = peer;
  request.via_trusted = client_ip.trusts(peer);
  if (request.via_trusted) {
    const bool use_hops = has_hops && equal_ignoring_case(client_ip.header, forwarded_for);
    const policy::ClientIp::Client client =
        client_ip.walk(peer, use_hops ? lines : lines_of(request.head, client_ip.header, lines));
    request.client = behind_pseudo_ipv4(client_ip, request.head, client.address);
    request.unreadable_hop = client.unreadable_entry;
  } else if (client_ip.require_trusted) {
    return RequestError{403, {"untrusted_peer", "the request did not come through a trusted proxy"}};
  }
  return std::nullopt;
}

}  // namespace

std::optional<RequestError> read_forwarded(const policy::ClientIp& client_ip, Request& request,
                                           HeaderLines& lines) {
  using Field = std::pair<std::string_view, std::string_view*>;
  for (const auto& [name, value] :
       {Field{"X-Forwarded-Method", &request.method}, Field{"X-Forwarded-Uri", &request.target},
        Field{"X-Forwarded-Host", &request.host}}) {
    for (const std::string_view line : lines_of(request.head, name, lines)) {
      if (!value->empty() && *value != line) {
        return RequestError{
            400, make_error("conflicting_header",
                            "header {} is given twice, with different values; send it once", name)};
      }
      *value = line;
    }
    if (value->empty() && value != &request.host) {
      return missing_header(name);
    }
  }
  return read_forwarded_client(client_ip, request, lines);
}

std::optional<RequestError> read_forwarded_client(const policy::ClientIp& client_ip, Request& request,
                                                  HeaderLines& lines) {
  HeaderLines& hops = lines_of(request.head, forwarded_for, lines);
  if (hops.empty()) {
    return missing_header(forwarded_for);
  }
  const std::string_view last = trim(take_last(hops.back(), ','));
  const std::optional<net::IpAddress> peer = policy::parse_hop(last);
  if (!peer) {
    return RequestError{
        400, make_error("bad_attribute", "X-Forwarded-For ends in {}, which is no address", quote(last)),
        "X-Forwarded-For does not end in an address; have the gateway put its peer's address there"};
  }
  return find_client(client_ip, *peer, true, lines, request);
}

std::optional<RequestError> read_direct(const policy::ClientIp& client_ip, const net::IpAddress& peer,
                                        Request& request, HeaderLines& lines) {
  request.method = request.head.method;
  request.target = request.head.target;
  request.host = request.head.value("Host");
  return find_client(client_ip, peer, false, lines, request);
}

std::optional<net::IpAddress> logged_client(const policy::ClientIp& client_ip, std::string_view peer,
                                            std::string_view forwarded) {
  const std::optional<net::IpAddress> address = policy::parse_hop(trim(peer));
  if (address && !forwarded.empty() && client_ip.trusts(*address)) {
    return client_ip.walk(*address, {&forwarded, 1}).address;
  }
  return address;
}

}  // namespace penstock::identity
