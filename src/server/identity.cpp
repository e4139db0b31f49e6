#include "server/identity.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

namespace penstock::server {
namespace {

using http::Fault;
using http::Head;

// PHP and CGI read X_Tenant as X-Tenant, so the two must not be able to disagree.
bool same_variable(std::string_view a, std::string_view b) {
  const auto fold = [](char c) { return c == '_' || c == '.' ? '-' : to_lower(c); };
  return a.size() == b.size() && std::ranges::equal(a, b, {}, fold, fold);
}

Fault conflict(std::string_view name) {
  return {400,
          {"conflicting_header",
           fmt::format("header {} is given twice, with different values; send it once", name)}};
}

// Leaves `value` empty if the header is absent. A lookalike never supplies a value, since a gateway
// that strips a client's header knows only its real name.
std::optional<Fault> read_single(const Head& head, std::string_view name, bool check_lookalikes,
                                 std::string_view& value) {
  const http::Header* const first = head.find(name);
  value = first != nullptr ? first->value : std::string_view();
  for (const http::Header& header : head.headers) {
    if (header.name.size() == name.size() && header.value != value &&
        (check_lookalikes ? same_variable(header.name, name) : equal_ignoring_case(header.name, name))) {
      return conflict(name);
    }
  }
  return std::nullopt;
}

Fault lacking(std::string_view name) {
  return {400, {"missing_header", fmt::format("header {} is missing; have the gateway set it", name)}};
}

void collect(const Head& head, std::string_view name, std::vector<std::string_view>& lines) {
  lines.clear();
  for (const http::Header& header : head.headers) {
    if (equal_ignoring_case(header.name, name) && !header.value.empty()) {
      lines.push_back(header.value);
    }
  }
}

std::optional<Fault> read_client(const Head& head, const policy::ClientIp& client_ip, policy::Query& query) {
  constexpr std::string_view forwarded_for = "X-Forwarded-For";
  thread_local std::vector<std::string_view> lines;
  collect(head, forwarded_for, lines);
  if (lines.empty()) {
    return lacking(forwarded_for);
  }
  const std::string_view last = trim(take_last(lines.back(), ','));
  // nginx writes `unix:` for a client on a Unix socket, which is on the gateway's own machine.
  const std::optional<net::IpAddress> peer = net::IpAddress::parse(last == "unix:" ? "127.0.0.1" : last);
  if (!peer) {
    return Fault{400,
                 {"bad_attribute", fmt::format("X-Forwarded-For ends in {}; have the gateway put its peer's "
                                               "address there",
                                               quote(last))}};
  }
  if (!client_ip.trusts(*peer)) {
    query.set_ip(*peer);
    return client_ip.require_trusted
               ? std::optional{Fault{403,
                                     {"untrusted_peer", "the request did not come through a trusted proxy"}}}
               : std::nullopt;
  }
  if (!equal_ignoring_case(client_ip.header, forwarded_for)) {
    collect(head, client_ip.header, lines);
  }
  query.set_ip(client_ip.walk(*peer, lines));
  return std::nullopt;
}

std::optional<Fault> read_attributes(const Head& head, const policy::PolicySet& set, policy::Query& query) {
  for (const policy::PolicyId policy : query.policies()) {
    for (const policy::AttributeId id : set.policies[policy].reads) {
      const std::string& header = set.attributes[id].header;
      if (header.empty() || query.facts().has(id)) {
        continue;
      }
      std::string_view value;
      if (std::optional<Fault> fault = read_single(head, header, true, value)) {
        if (set.policies[policy].shadow) {
          continue;
        }
        return fault;
      }
      query.set_attribute(id, value);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Fault> describe_forwarded(const Head& head, const policy::PolicySet& set,
                                        policy::Query& query) {
  std::string_view method;
  std::string_view target;
  std::string_view host;
  for (const auto& [name, value] : {std::pair{std::string_view("X-Forwarded-Method"), &method},
                                    std::pair{std::string_view("X-Forwarded-Uri"), &target},
                                    std::pair{std::string_view("X-Forwarded-Host"), &host}}) {
    if (std::optional<Fault> fault = read_single(head, name, false, *value)) {
      return fault;
    }
    if (value->empty() && value != &host) {
      return lacking(name);
    }
  }
  if (std::optional<Fault> fault = read_client(head, set.client_ip, query)) {
    return fault;
  }
  query.add_request(method, target, host);
  return read_attributes(head, set, query);
}

}  // namespace penstock::server
