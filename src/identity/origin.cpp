#include "base/error.hpp"
#include "identity/request.hpp"

namespace penstock::identity {
namespace {

using http::Head;
using http::RequestError;

constexpr std::string_view forwarded_for = "X-Forwarded-For";

RequestError missing_header(std::string_view name) {
  return {400, make_error("missing_header", "header {} is missing; have the gateway set it", name)};
}

// nginx writes `unix:` for a client on a Unix socket, which is on the gateway's own machine.
std::optional<net::IpAddress> parse_peer(std::string_view text) {
  return text == "unix:" ? net::IpAddress::loopback() : net::IpAddress::parse(text);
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
    request.client = client_ip.walk(peer, use_hops ? lines : lines_of(request.head, client_ip.header, lines));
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
  HeaderLines& hops = lines_of(request.head, forwarded_for, lines);
  if (hops.empty()) {
    return missing_header(forwarded_for);
  }
  const std::string_view last = trim(take_last(hops.back(), ','));
  const std::optional<net::IpAddress> peer = parse_peer(last);
  if (!peer) {
    return RequestError{
        400,
        make_error("bad_attribute",
                   "X-Forwarded-For ends in {}; have the gateway put its peer's address there", quote(last))};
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
  std::optional<net::IpAddress> address = parse_peer(peer);
  if (!address && peer.find(',') != std::string_view::npos) {
    address = net::IpAddress::parse(take_last(peer, ','));
    forwarded = peer;
  }
  if (address && !forwarded.empty() && client_ip.trusts(*address)) {
    return client_ip.walk(*address, {&forwarded, 1});
  }
  return address;
}

}  // namespace penstock::identity
