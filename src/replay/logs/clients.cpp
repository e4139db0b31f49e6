#include "replay/logs/clients.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "identity/request.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t max_host_name_bytes = 253;

// The warning about a proxy needs this many requests, and this share of them from this few private addresses.
// A cloud's load balancer has an address in each zone.
constexpr std::int64_t min_requests = 20;
constexpr std::int64_t min_percent = 90;
constexpr std::size_t max_proxies = 3;

// A peer on a Unix socket is `unix:` to nginx, `unix` and a port to HAProxy, and `@` to servers written in
// Go.
bool is_unix_socket(std::string_view client) {
  return client.starts_with("unix:") || client == "unix" || client == "@";
}

}  // namespace

bool is_host_name(std::string_view text) {
  text.remove_suffix(text.ends_with('.') ? 1 : 0);
  if (text.size() > max_host_name_bytes || !is_word(text, "-_.") || text.starts_with('.') ||
      text.find("..") != std::string_view::npos) {
    return false;
  }
  // A top-level domain has a letter. The `T` and `Z` of a time such as 20260301T120000Z do not count.
  const std::string_view last_label = take_last(text, '.');
  return std::ranges::any_of(last_label, [&](char c) {
    return is_letter(c) && (!is_digit(last_label.front()) || (c != 'T' && c != 'Z'));
  });
}

std::optional<Chain> split_chain(std::string_view field) {
  field = trim(field);
  if (field.size() >= 2 && field.starts_with('"') && field.ends_with('"')) {
    field = field.substr(1, field.size() - 2);
  }
  const std::string_view last_hop = trim(take_last(field, ','));
  if (is_unix_socket(last_hop)) {
    return Chain{field, "unix:"};
  }
  return policy::parse_hop(last_hop) ? std::optional{Chain{field, last_hop}} : std::nullopt;
}

ClientReader::ClientReader(const FieldMap& field_map) : client_ip_(field_map.client_ip()) {
  for (const std::string_view name : {"private", "cloudflare"}) {
    std::ranges::copy(policy::named_ranges(name), std::back_inserter(likely_proxies_.trusted_proxies));
  }
}

bool ClientReader::read(std::span<std::string_view> values, LineFields& fields) {
  const std::string_view field = values[client_slot];
  if (field.empty()) {
    return true;
  }
  std::optional<net::IpAddress> client = net::IpAddress::parse(field);
  if (!client) {
    const std::optional<Chain> chain = split_chain(field);
    if (!chain) {
      const bool is_name = is_host_name(field);
      if (is_name) {
        ++requests_;
        count_name(field);
      }
      return is_name;
    }
    values[client_slot] = chain->last_hop;
    if (!chain->earlier_hops.empty() && client_ip_) {
      values[forwarded_slot] = chain->earlier_hops;
    } else if (!chain->earlier_hops.empty()) {
      guess(field, *chain, values, fields);
    }
    client = policy::parse_hop(values[client_slot]);
  }
  if (client_ip_ && !values[forwarded_slot].empty()) {
    client = identity::logged_client(*client_ip_, values[client_slot], values[forwarded_slot]);
  }
  ++requests_;
  count(client.value_or(net::IpAddress()));
  return true;
}

void ClientReader::guess(std::string_view field, const Chain& chain, std::span<std::string_view> values,
                         LineFields& fields) {
  // Unlike the server's walk, the guess passes over entries such as `unknown`.
  net::IpAddress address = policy::parse_hop(chain.last_hop).value_or(net::IpAddress());
  for (std::string_view hops = chain.earlier_hops; !hops.empty() && likely_proxies_.trusts(address);) {
    address = policy::parse_hop(trim(take_last(hops, ','))).value_or(address);
  }
  std::string client;
  address.append_to(client);
  values[client_slot] = fields.keep(client);
  if (guesses_++ == 0) {
    first_guess_ = fmt::format("{} from {}", client, quote(field));
  }
}

void ClientReader::count(const net::IpAddress& client) {
  Frequent* unused = nullptr;
  for (Frequent& entry : frequent_) {
    if (std::memcmp(entry.address.bytes().data(), client.bytes().data(), client.bytes().size()) == 0) {
      ++entry.weight;
      ++entry.requests;
      return;
    }
    unused = entry.weight == 0 ? &entry : unused;
  }
  if (unused != nullptr) {
    *unused = {.address = client, .weight = 1, .requests = 1};
    return;
  }
  for (Frequent& entry : frequent_) {
    --entry.weight;
  }
}

void ClientReader::count_name(std::string_view name) {
  if (name == "localhost") {
    count(net::IpAddress::loopback());
  } else if (name == frequent_name_.name) {
    ++frequent_name_.weight;
    ++frequent_name_.requests;
  } else if (frequent_name_.weight == 0) {
    frequent_name_ = {.name = std::string(name), .weight = 1, .requests = 1};
  } else {
    --frequent_name_.weight;
  }
}

bool ClientReader::is_nearly_all(std::int64_t requests) const {
  return requests_ >= min_requests && 100 * requests >= min_percent * requests_;
}

std::optional<std::string> ClientReader::proxy_warning() const {
  const policy::ClientIp local{.trusted_proxies = policy::named_ranges("private")};
  std::vector<Frequent> busiest;
  std::ranges::copy_if(frequent_, std::back_inserter(busiest),
                       [&](const Frequent& entry) { return local.trusts(entry.address); });
  std::ranges::stable_sort(busiest, std::greater{}, &Frequent::requests);
  busiest.resize(std::min(busiest.size(), max_proxies));
  std::string addresses;
  std::int64_t requests = 0;
  for (const Frequent& entry : busiest) {
    const bool is_first = addresses.empty();
    addresses += is_first ? "" : ", ";
    entry.address.append_to(addresses);
    requests += entry.requests;
    if (is_nearly_all(requests)) {
      return fmt::format(
          "{}% of the requests come from the private {} {}. If that is a proxy or a load balancer, limits "
          "per ip "
          "count all its clients together. Log X-Forwarded-For, and list the proxy under "
          "client_ip.trusted_proxies or name the header's field with --field ip=NAME (extra1 in nginx's main "
          "format).",
          100 * requests / requests_, is_first ? "address" : "addresses", addresses);
    }
  }
  return std::nullopt;
}

std::vector<std::string> ClientReader::warnings() const {
  std::vector<std::string> warnings;
  if (guesses_ > 0) {
    warnings.push_back(fmt::format(
        "The client of {} request{} was guessed from a forwarding chain, such as {}. The guess is the last "
        "address that is neither private nor Cloudflare's, or else the first address. List your proxies "
        "under client_ip.trusted_proxies, which live traffic needs too.",
        with_commas(guesses_), guesses_ == 1 ? "" : "s", first_guess_));
  }
  if (std::optional<std::string> warning = proxy_warning()) {
    warnings.push_back(*std::move(warning));
  }
  if (is_nearly_all(frequent_name_.requests)) {
    warnings.push_back(fmt::format(
        "{}% of the requests come from the host name {}. If that names a proxy, or is a word of a "
        "collector's prefix, limits per ip count all clients together. Name the client's field with "
        "--field ip=NAME, or give the log's format with --format.",
        100 * frequent_name_.requests / requests_, quote(frequent_name_.name)));
  }
  return warnings;
}

}  // namespace penstock::replay
