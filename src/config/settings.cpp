#include "config/settings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "config/listeners.hpp"

namespace penstock::config {
namespace {

using Access = ListenerSetting::Access;

std::string read_prefix(const Node& node) {
  const std::string& prefix = node.text("prefix");
  if (!is_word(prefix, "_-.:") || prefix.size() > 64) {
    node.fail(fmt::format(
        "{} is not a valid prefix; use 1 to 64 ASCII letters, digits, '_', '-', '.' and ':'", quote(prefix)));
  }
  return prefix;
}

// Whether the listener has a token, requires client certificates, or is marked `insecure`.
bool is_guarded(const Listener& listener) {
  return !listener.token.empty() || listener.insecure || (listener.tls && !listener.tls->ca_file.empty());
}

std::optional<std::string> access_error(std::string_view name, const Listener& listener) {
  if (trim(listener.token) != listener.token || std::ranges::any_of(listener.token, is_control)) {
    return fmt::format("the {} token cannot travel in a header; remove its line breaks and outer spaces",
                       name);
  }
  if (!listener.address || listener.address->is_local() || is_guarded(listener)) {
    return std::nullopt;
  }
  return fmt::format(
      "{0} would listen on {1}, open to anyone who can reach it; set PENSTOCK_{2}_TOKEN, or under "
      "listen.{0} give a token, tls with a ca_file, or insecure: true",
      name, listener.address->to_string(), name == "admin" ? "ADMIN" : "API");
}

// Requires that `api` has been set up first.
std::optional<Error> set_up_listener(const Node* node, const ListenerSetting& declared,
                                     const Context& context, Server& server) {
  const auto [address, token] = context.overrides.for_listener(declared.name);
  Listener& listener = server.listeners[declared.name] = default_listener(declared.name);
  if (node != nullptr && declared.access == Access::open) {
    node->refuse_if(set_address(node->text(fmt::format("the {}'s address", declared.name)), listener));
  } else if (node != nullptr) {
    read_listener(*node, context, context.overrides.listening && !token, listener);
  }
  listener.token = token.value_or(listener.token);
  if (declared.access == Access::api_token && !is_guarded(listener)) {
    listener.token = server.listeners.at("api").token;
  }
  if (const std::optional<Error> error = address ? set_address(*address, listener) : std::nullopt) {
    return Error{error->code, fmt::format("--{}: {}", declared.name, error->message)};
  }
  const std::optional<std::string> fault =
      declared.access == Access::open ? std::nullopt : access_error(declared.name, listener);
  if (!fault || !context.overrides.listening) {
    return std::nullopt;
  }
  if (node != nullptr && !address) {
    node->fail(*fault);
  }
  return Error{"bad_config", *fault};
}

}  // namespace

Listener default_listener(std::string_view name) {
  Listener listener;
  set_address(std::ranges::find(listener_settings, name, &ListenerSetting::name)->default_address, listener);
  return listener;
}

void read_listener(const Node& node, const Context& context, bool read_token, Listener& listener) {
  const auto read_address = [&](const Node& address) {
    address.refuse_if(set_address(address.text("a listener's address"), listener));
  };
  if (node.kind() != Node::Kind::map) {
    read_address(node);
    return;
  }
  read_settings(
      node, "a listener",
      {setting("address", read_address), secret_setting("token", context, listener.token, read_token),
       setting("tls",
               [&](const Node& tls) {
                 if (listener.tls.emplace(read_tls(tls, context, false)).cert_file.empty()) {
                   tls.fail("tls has no certificate; give cert_file and key_file");
                 }
               }),
       setting("insecure", [&](const Node& insecure) { listener.insecure = insecure.flag("insecure"); })});
}

std::optional<Error> read_store(const Node& root, const Context& context, store::Options& options,
                                Fingerprinter& fingerprinter) {
  const Node& section = section_of(root, "store");
  const std::optional<std::string>& given_url = context.overrides.store;
  store::redis::Options redis;
  bool uses_redis = false;
  bool reads_password = false;
  const auto set_url = [&](const std::string& url) -> std::optional<Error> {
    uses_redis = !equal_ignoring_case(url, "memory");
    reads_password = uses_redis && !context.overrides.store_password;
    Result<store::redis::Location> location =
        uses_redis ? store::redis::Location::parse(url) : store::redis::Location{};
    if (!location) {
      return location.error();
    }
    redis.location = *std::move(location);
    return std::nullopt;
  };
  const auto read_url = [&](const Node& url) {
    url.refuse_if(given_url ? std::nullopt : set_url(url.text("url")));
  };
  if (std::optional<Error> error = given_url ? set_url(*given_url) : std::nullopt) {
    return error;
  }
  std::string secret;
  const bool always = true;
  if (section.kind() == Node::Kind::scalar) {
    read_url(section);
  } else {
    read_settings(
        section, "store",
        {setting("url", read_url), duration_setting("timeout", redis.timeout),
         setting("prefix", [&](const Node& prefix) { redis.prefix = read_prefix(prefix); }),
         number_setting("max_keys", options.memory.max_keys, 1, 4'000'000'000),
         number_setting("instances", options.instances, 1, 1'000'000),
         path_setting("snapshot", context, options.snapshot),
         duration_setting("snapshot_interval", options.snapshot_interval),
         setting("tls",
                 [&](const Node& tls) {
                   redis.tls = read_tls(tls, context, true);
                   if (uses_redis && !redis.location.tls && !given_url) {
                     tls.fail("tls is set, but the URL would connect without it; start the URL with rediss");
                   }
                 }),
         secret_setting("secret", context, secret, always),
         secret_setting("username", context, redis.location.credentials.username, uses_redis),
         secret_setting("password", context, redis.location.credentials.password, reads_password),
         secret_setting("sentinel_username", context, redis.sentinel_credentials.username, uses_redis),
         secret_setting("sentinel_password", context, redis.sentinel_credentials.password, uses_redis)});
  }
  fingerprinter = Fingerprinter(secret);
  if (uses_redis) {
    if (!options.snapshot.empty() && !given_url) {
      section_of(section, "snapshot")
          .fail("snapshot belongs to the memory store; remove it, since Redis keeps its own state");
    }
    redis.location.credentials.password =
        context.overrides.store_password.value_or(redis.location.credentials.password);
    options.snapshot.clear();
    options.redis = std::move(redis);
  }
  return std::nullopt;
}

void read_log(const Node& root, Log& log) {
  read_settings(section_of(root, "log"), "log",
                {setting("format",
                         [&](const Node& format) {
                           log.format =
                               static_cast<log::Format>(format.choice("format", Words{"text", "json"}));
                         }),
                 number_setting("refusals_per_minute", log.refusals_a_minute, 0, 60'000)});
}

std::optional<Error> read_server(const Node& root, const Context& context, Server& server) {
  read_settings(section_of(root, "server"), "server",
                {number_setting("threads", server.threads, 1, max_threads),
                 number_setting("max_connections", server.max_connections, 1, 10'000'000),
                 duration_setting("idle_timeout", server.idle_timeout),
                 duration_setting("request_timeout", server.request_timeout),
                 duration_setting("drain_delay", server.drain_delay, true),
                 duration_setting("drain_timeout", server.drain_timeout, true)});
  read_settings(section_of(root, "gateway"), "gateway",
                {duration_setting("max_delay", server.gateway_max_delay, true)});

  const Node& listen = section_of(root, "listen");
  std::vector<std::string_view> names;
  std::ranges::transform(listener_settings, std::back_inserter(names), &ListenerSetting::name);
  listen.allow_keys("listen", names);
  for (const ListenerSetting& declared : listener_settings) {
    if (std::optional<Error> error = set_up_listener(listen.find(declared.name), declared, context, server)) {
      return error;
    }
  }
  return std::nullopt;
}

}  // namespace penstock::config
