#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "net/endpoint.hpp"
#include "net/tls_options.hpp"
#include "policy/policy.hpp"
#include "store/options.hpp"

namespace penstock::config {

inline constexpr std::size_t max_file_bytes = 32 << 20;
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
  Listener grpc{};
  Listener resp{};
  Proxy proxy;
  std::size_t threads = 0;  // 0: one for each CPU that the process may use.
  std::size_t max_connections = 16'000;
  Micros idle_timeout = std::chrono::seconds{120};
  Micros request_timeout = std::chrono::seconds{10};
  Micros drain_delay{};
  Micros drain_timeout = std::chrono::seconds{10};
  Micros gateway_max_delay{};
};

struct Log {
  log::Format format = log::Format::text;
  std::int64_t refusals_a_minute = 10;
};

struct Advice {
  std::string place;    // `file:line:column`
  std::string message;  // `cause; remedy`
};

// Enough to tell that a file, or any in a folder, has changed, or that its path now leads to another.
struct FileStamp {
  std::string path;
  std::array<std::int64_t, 5> marks{};

  static FileStamp of(const std::string& path);
  friend bool operator==(const FileStamp&, const FileStamp&) = default;
};

struct Config {
  std::shared_ptr<const policy::PolicySet> policies;
  store::Options store;
  Server server;
  Log log;
  std::vector<Advice> warnings;
  std::vector<FileStamp> files;     // Each as it was just before it was read.
  std::uint64_t settings_hash = 0;  // Of the sections that a reload leaves alone.
};

// What flags and variables say, which beats the file.
struct Overrides {
  std::optional<std::string> store{};
  std::optional<std::string> api{};
  std::optional<std::string> admin{};
  std::optional<std::string> proxy{};
  std::optional<std::string> upstream{};
  std::optional<std::string> grpc{};
  std::optional<std::string> resp{};
  std::optional<std::string> envoy_config{};
  std::optional<std::string> api_token{};
  std::optional<std::string> admin_token{};
  std::optional<std::string> store_password{};
  // Whether the listeners will open. If not, their secrets are not read and their access is not checked.
  bool listening = true;
  // For a reload: the set whose live overrides and hashing of secrets carry on.
  std::shared_ptr<const policy::PolicySet> previous{};
};

// An error in the text reads `file:line:column: cause; remedy`. Paths in it are relative to its folder.
Result<Config> load_file(const std::string& path, const Overrides& overrides = {});
Result<Config> load_text(std::string text, const std::string& path, const Overrides& overrides = {});

// One policy, `default`, that holds each address to `rate` on every route.
Result<Config> load_limit(std::string_view rate, const Overrides& overrides = {});

// The admin port as a client finds it: by the file, if one is given, and by what beats the file.
Result<Listener> load_admin_listener(const std::optional<std::string>& path,
                                     const std::optional<std::string>& address,
                                     const std::optional<std::string>& token);

// What an override with these numbers, in YAML or JSON, makes of a limit.
Result<policy::Tier> read_tier(const policy::PolicySet& set, std::string_view policy, std::string_view limit,
                               std::string numbers);

}  // namespace penstock::config
