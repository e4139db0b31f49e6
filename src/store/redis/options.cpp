#include "store/redis/options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace penstock::store::redis {
namespace {

constexpr std::uint16_t redis_port = 6379;
constexpr std::uint16_t sentinel_port = 26379;
constexpr std::int64_t max_database = 65535;

struct Scheme {
  std::string_view name;
  Topology topology;
  bool tls;
};

constexpr std::array<Scheme, 6> schemes{{{"redis", Topology::single, false},
                                         {"rediss", Topology::single, true},
                                         {"redis+sentinel", Topology::sentinel, false},
                                         {"rediss+sentinel", Topology::sentinel, true},
                                         {"redis+cluster", Topology::cluster, false},
                                         {"rediss+cluster", Topology::cluster, true}}};

// No message quotes the URL: in one that is malformed, any part may be the password.
Error bad(std::string_view message) { return {"bad_store", fmt::format("the store's URL {}", message)}; }

std::string decoded(std::string_view text) {
  std::string out;
  append_percent_decoded(out, text);
  return out;
}

std::optional<Error> read_database(std::string_view text, Location& location) {
  const std::int64_t database = text.empty() ? 0 : parse_digits(text).value_or(max_database + 1);
  if (database > max_database) {
    return bad(
        "ends in something that is not a database number; end it like /0, and set options under store");
  }
  if (database != 0 && location.topology == Topology::cluster) {
    return bad("names a database, and a cluster has only 0; remove it");
  }
  location.database = static_cast<int>(database);
  return std::nullopt;
}

// `/path[?db=N]`
std::optional<Error> read_socket(std::string_view rest, Location& location) {
  const Result<net::Endpoint> endpoint = net::Endpoint::parse("unix:" + decoded(take_until(rest, '?')));
  if (!endpoint || (!rest.empty() && !rest.starts_with("db="))) {
    return bad("has no usable path; write it like unix:///run/redis.sock?db=0, in 107 bytes at most");
  }
  location.endpoints = {*endpoint};
  return read_database(rest.substr(rest.empty() ? 0 : 3), location);
}

// `host[:port][,host[:port]...][/name][/database]`
std::optional<Error> read_hosts(std::string_view rest, Location& location) {
  const bool sentinel = location.topology == Topology::sentinel;
  std::string_view hosts = take_until(rest, '/');
  do {
    const Result<net::Endpoint> endpoint =
        net::Endpoint::parse(take_until(hosts, ','), sentinel ? sentinel_port : redis_port);
    if (!endpoint || endpoint->is_unix() || endpoint->port == 0) {
      return bad("has a bad host or port; write it like redis://127.0.0.1:6379/0");
    }
    location.endpoints.push_back(*endpoint);
  } while (!hosts.empty());
  if (location.topology == Topology::single && location.endpoints.size() > 1) {
    return bad("lists several hosts; use redis+sentinel:// or redis+cluster://");
  }
  if (sentinel) {
    location.master_name = decoded(take_until(rest, '/'));
    if (location.master_name.empty() || std::ranges::any_of(location.master_name, is_control)) {
      return bad("names no master; write it like redis+sentinel://h1:26379,h2:26379/mymaster");
    }
  }
  return read_database(rest, location);
}

}  // namespace

Result<Location> Location::parse(std::string_view url) {
  std::string_view rest = trim(url);
  std::string name = lowered(take_until(rest, ':'));
  if (name.starts_with("valkey")) {
    name.replace(0, 6, "redis");
  }
  const auto* const scheme = std::ranges::find(schemes, name, &Scheme::name);
  const bool is_socket = name == "unix";
  if (!is_socket && (scheme == schemes.end() || !rest.starts_with("//"))) {
    return bad(
        "has no known scheme; use memory, redis://, rediss://, unix://, redis+sentinel:// or "
        "redis+cluster://");
  }
  rest.remove_prefix(rest.starts_with("//") ? 2 : 0);

  Location location;
  // The last `@`, so that a password may hold one, or a slash, unescaped.
  const std::size_t at = is_socket && rest.starts_with('/') ? std::string_view::npos : rest.rfind('@');
  if (at != std::string_view::npos) {
    std::string_view user = rest.substr(0, at);
    if (user.find(':') != std::string_view::npos) {
      location.credentials.username = decoded(take_until(user, ':'));
    }
    location.credentials.password = decoded(user);
    rest.remove_prefix(at + 1);
  }
  if (!is_socket) {
    location.topology = scheme->topology;
    location.tls = scheme->tls;
  }
  RETURN_IF_ERROR(is_socket ? read_socket(rest, location) : read_hosts(rest, location));
  return location;
}

std::string Location::to_string() const {
  if (endpoints.front().is_unix()) {
    return "unix://" + endpoints.front().path;
  }
  const auto* const scheme = std::ranges::find_if(
      schemes, [&](const Scheme& known) { return known.topology == topology && known.tls == tls; });
  std::string url = fmt::format("{}://", scheme->name);
  for (const net::Endpoint& endpoint : endpoints) {
    url += endpoint.to_string() + ",";
  }
  url.pop_back();
  if (!master_name.empty()) {
    url += "/" + master_name;
  }
  return database == 0 ? url : fmt::format("{}/{}", url, database);
}

}  // namespace penstock::store::redis
