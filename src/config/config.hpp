#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/endpoint.hpp"
#include "net/tls_options.hpp"
#include "policy/policy.hpp"
#include "store/options.hpp"

namespace penstock::config {

inline constexpr std::size_t max_file_bytes = 4 << 20;
inline constexpr std::int64_t max_threads = 1024;

struct Listener {
  std::optional<net::Endpoint> address;  // Empty: off.
  std::string token{};
  std::optional<net::TlsOptions> tls{};
  bool insecure = false;
};

struct Proxy {
  Listener listener{};
  net::Endpoint upstream;
  bool upstream_tls = false;
  net::TlsOptions tls;
  Micros connect_timeout = std::chrono::seconds{5};
  // The longest silence: of the upstream before its response starts, and after; of a client that owes
  // part of a body, or takes none of ours; and of a pooled connection.
  Micros response_timeout = std::chrono::seconds{60};
  Micros stream_timeout = std::chrono::hours{1};
  Micros client_timeout = std::chrono::seconds{60};
  Micros pool_timeout = std::chrono::seconds{4};
};

struct Server {
  Listener api{.address = net::Endpoint{.host = "127.0.0.1", .port = 8080}};
  Listener admin{.address = net::Endpoint{.host = "127.0.0.1", .port = 9080}};
  Proxy proxy;
  std::size_t threads = 0;  // 0: one a core.
  std::size_t max_connections = 16'000;
  Micros idle_timeout = std::chrono::seconds{120};
  Micros request_timeout = std::chrono::seconds{10};
  Micros drain_timeout = std::chrono::seconds{10};
  Micros gateway_max_delay{};
};

struct Advice {
  std::string place;    // `file:line:column`
  std::string message;  // `cause; remedy`
};

struct Config {
  std::shared_ptr<const policy::PolicySet> policies;
  store::Options store;
  Server server;
  std::vector<Advice> warnings;
};

// What flags and variables say, which beats the file.
struct Overrides {
  std::optional<std::string> store{};
  std::optional<std::string> api{};
  std::optional<std::string> admin{};
  std::optional<std::string> proxy{};
  std::optional<std::string> upstream{};
  std::optional<std::string> api_token{};
  std::optional<std::string> admin_token{};
  std::optional<std::string> store_password{};
  // Whether the listeners will open. If not, their secrets are not read and their access is not checked.
  bool listening = true;
};

// An error in the text reads `file:line:column: cause; remedy`. Paths in it are relative to its folder.
Result<Config> load_file(const std::string& path, const Overrides& overrides = {});
Result<Config> load_text(std::string text, const std::string& path, const Overrides& overrides = {});

// One policy, `default`, that holds each address to `rate` on every route.
Result<Config> load_limit(std::string_view rate, const Overrides& overrides = {});

}  // namespace penstock::config
