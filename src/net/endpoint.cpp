#include "net/endpoint.hpp"

#include <sys/un.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "net/ip_address.hpp"

namespace penstock::net {

Result<Endpoint> Endpoint::parse(std::string_view text, std::uint16_t default_port) {
  const auto bad = [&](std::string_view remedy) {
    return make_error("bad_address", "{} is not an address; {}", quote(text), remedy);
  };
  std::string_view rest = trim(text);
  if (rest.starts_with("unix:")) {
    rest.remove_prefix(rest.starts_with("unix:///") ? 7 : 5);
    if (rest.empty() || rest.size() >= sizeof(sockaddr_un::sun_path) ||
        std::ranges::any_of(rest, is_control)) {
      return bad("give the socket a path of 1 to 107 bytes");
    }
    return Endpoint{.path = std::string(rest)};
  }
  std::int64_t port = default_port;
  if (rest.find(':') != std::string_view::npos && !rest.ends_with(']')) {
    port = parse_digits(take_last(rest, ':')).value_or(65536);
  } else if (default_port == 0) {
    return bad("write host:port or unix:/path");
  }
  if (port > 65535) {
    return bad("use a port from 0 to 65535");
  }
  if (rest.starts_with('[') && rest.ends_with(']') && IpAddress::parse(rest)) {
    rest = rest.substr(1, rest.size() - 2);
  } else if (!is_word(rest, ".-_")) {
    return bad("write host:port, [IPv6]:port or unix:/path, where 0.0.0.0 is every interface");
  }
  return Endpoint{.host = std::string(rest), .port = static_cast<std::uint16_t>(port)};
}

bool Endpoint::is_local() const {
  const std::optional<IpAddress> address = IpAddress::parse(host);
  return is_unix() || equal_ignoring_case(host, "localhost") || (address && address->is_loopback());
}

std::string Endpoint::to_string() const {
  if (is_unix()) {
    return "unix:" + path;
  }
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace penstock::net
