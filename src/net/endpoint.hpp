#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "penstock/result.hpp"

namespace penstock::net {

// A host and a port, or the path of a Unix socket.
struct Endpoint {
  std::string host{};
  std::uint16_t port = 0;
  std::string path{};

  // `host:port`, `[v6]:port` or `unix:/path`. The port may be left out if `default_port` is not 0.
  static Result<Endpoint> parse(std::string_view text, std::uint16_t default_port = 0);

  [[nodiscard]] bool is_unix() const { return !path.empty(); }

  // Whether only this machine can reach it.
  [[nodiscard]] bool is_local() const;

  [[nodiscard]] std::string to_string() const;

  friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

}  // namespace penstock::net
