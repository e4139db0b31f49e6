#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "config/spec.hpp"
#include "net/endpoint.hpp"
#include "net/tls_options.hpp"
#include "policy/policy.hpp"
#include "store/options.hpp"

namespace penstock::config {

inline constexpr std::size_t max_file_bytes = 32 << 20;
inline constexpr std::int64_t max_threads = 1024;

// One of several tokens of the admin listener.
struct NamedToken {
  std::string name;
  std::string token{};
  bool may_write = false;
};

struct Listener {
  std::optional<net::Endpoint> address;  // Empty: off.
  std::string token{};
  std::optional<net::TlsOptions> tls{};
  bool insecure = false;
  std::vector<NamedToken> named_tokens{};
};

struct Proxy {
  net::Endpoint upstream;
  bool upstream_tls = false;
  net::TlsOptions tls;
  Micros connect_timeout = std::chrono::seconds{5};
  // Timeouts for the upstream before and during its response, for a stalled client, and for a pooled
  // connection.
  Micros response_timeout = std::chrono::seconds{60};
  Micros stream_timeout = std::chrono::hours{1};
  Micros client_timeout = std::chrono::seconds{60};
  Micros pool_timeout = std::chrono::seconds{4};
  Micros lease = longest_lease;              // How long a request's slots outlast their last renewal.
  std::int64_t max_searched_body = 4 << 20;  // The most of one body that is searched for an attribute.
  std::int64_t max_searched_total = 256 << 20;

  static constexpr Micros shortest_lease = std::chrono::seconds{1};
  static constexpr Micros longest_lease = std::chrono::seconds{30};
};

struct Server {
  std::map<std::string_view, Listener> listeners;  // One for each of listener_settings.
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
  std::int64_t refusals_per_minute = 10;
};

struct Advice {
  std::string place;    // `file:line:column`
  std::string message;  // `cause; remedy`
};

// Detects a change to a file, to a folder's files, or to a path's target.
struct FileStamp {
  std::string path;
  std::array<std::int64_t, 5> version{};  // A file's device, inode, size and ctime, or a folder's hash.

  static FileStamp of(const std::string& path);
  friend bool operator==(const FileStamp&, const FileStamp&) = default;
};

struct Config {
  std::shared_ptr<const policy::PolicySet> policies;
  store::Options store;
  Server server;
  Log log;
  std::vector<Advice> warnings;
  std::vector<Advice> unchecked;    // What was left out because `reads_secrets` was off.
  std::vector<FileStamp> files;     // Each was stamped just before it was read.
  std::uint64_t settings_hash = 0;  // This covers the sections that a reload leaves alone.
};

class Node;
struct Context;

// Reads the `envoy` section, and the files that it names, into the policy set.
using ReadEnvoy = std::optional<Error> (*)(const Node& section, const Context& context,
                                           policy::PolicySet& set, std::vector<Advice>& warnings);

// Flags and environment variables, which override the file.
struct Overrides {
  struct ForListener {
    std::optional<std::string> address{};
    std::optional<std::string> token{};
  };

  std::optional<std::string> store{};
  std::optional<std::string> store_password{};
  std::map<std::string_view, ForListener> listeners{};
  std::optional<std::string> upstream{};
  std::optional<std::string> envoy_config{};
  ReadEnvoy read_envoy = nullptr;  // The library has none, and skips that section.
  // Whether the listeners will open. If not, their secrets are not read and their access is not checked.
  bool listening = true;
  // If not, no variable, secret file, key or certificate that the file names is read. The result has
  // stand-ins for them, and so must never be served.
  bool reads_secrets = true;
  // If not, every policy runs on the default store, as in a replay.
  bool opens_named_stores = true;
  // For a reload: the set whose stores, live overrides and hashing of secrets carry on.
  std::shared_ptr<const policy::PolicySet> previous{};
  // If set, this gets every file that was read or looked for, even when loading fails.
  std::vector<FileStamp>* files_read = nullptr;

  [[nodiscard]] ForListener for_listener(std::string_view name) const {
    return listeners.contains(name) ? listeners.at(name) : ForListener{};
  }
};

// An error in the text reads `file:line:column: cause; remedy`. Paths in it are relative to its folder.
Result<Config> load_file(const std::string& path, const Overrides& overrides = {});
Result<Config> load_text(std::string text, const std::string& path, const Overrides& overrides = {});

// Takes the policies from `specs`, and all else from the YAML. Throws a ConfigError for a mistake in either.
Result<Config> load_specs(const std::vector<PolicySpec>& specs, std::string yaml, const std::string& name,
                          const Overrides& overrides);

// Makes one policy, `default`, that holds each address to `rate` on every route.
Result<Config> load_limit(std::string_view rate, const Overrides& overrides = {});

// Finds the admin port for a client. `address` and `token` override the file.
Result<Listener> load_admin_listener(const std::optional<std::string>& path,
                                     const std::optional<std::string>& address,
                                     const std::optional<std::string>& token);

// Compiles a live override from its numbers, in YAML or JSON.
Result<policy::LimitValues> read_live_override(const policy::PolicySet& set, std::string_view policy,
                                               std::string_view limit, std::string numbers);

}  // namespace penstock::config
