#include "config/settings.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace penstock::config {
namespace {

template <typename Number>
void read_number(const Node& section, std::string_view key, std::int64_t most, Number& number) {
  if (const Node* node = section.find(key)) {
    number = static_cast<Number>(node->number(key, 1, most));
  }
}

void read_redis(const Node& section, const Context& context, store::redis::Options& redis) {
  store::redis::Credentials& credentials = redis.location.credentials;
  read_secret(section, "username", context, credentials.username);
  if (context.overrides.store_password) {
    credentials.password = *context.overrides.store_password;
  } else {
    read_secret(section, "password", context, credentials.password);
  }
  read_secret(section, "sentinel_username", context, redis.sentinel_credentials.username);
  read_secret(section, "sentinel_password", context, redis.sentinel_credentials.password);
  if (const Node* tls = section.find("tls");
      tls != nullptr && !redis.location.tls && !context.overrides.store) {
    tls->fail("tls is set, but the URL would connect without it; start the URL with rediss");
  }
}

// Whether the operator has said who may use it.
bool is_settled(const Listener& listener) {
  return !listener.token.empty() || listener.insecure || (listener.tls && !listener.tls->ca_file.empty());
}

std::optional<std::string> access_fault(std::string_view name, const Listener& listener) {
  if (trim(listener.token) != listener.token || std::ranges::any_of(listener.token, is_control)) {
    return fmt::format("the {} token cannot travel in a header; remove its line breaks and outer spaces",
                       name);
  }
  if (!listener.address || listener.address->is_local() || is_settled(listener)) {
    return std::nullopt;
  }
  return fmt::format(
      "{0} would listen on {1}, open to anyone who can reach it; set PENSTOCK_{2}_TOKEN, or under "
      "listen.{0} give a token, tls with a ca_file, or insecure: true",
      name, listener.address->to_string(), name == "admin" ? "ADMIN" : "API");
}

// One that has no guard of its own takes the token of `lender`.
std::optional<Error> set_up_listener(const Node& listen, std::string_view name, const Context& context,
                                     const std::optional<std::string>& address,
                                     const std::optional<std::string>& token, Listener& listener,
                                     const Listener* lender = nullptr) {
  const Node* const node = listen.find(name);
  if (node != nullptr) {
    read_listener(*node, context, context.overrides.listening && !token, listener);
  }
  listener.token = token.value_or(listener.token);
  if (lender != nullptr && !is_settled(listener)) {
    listener.token = lender->token;
  }
  if (const std::optional<Error> error = address ? set_address(*address, listener) : std::nullopt) {
    return Error{error->code, fmt::format("--{}: {}", name, error->message)};
  }
  const std::optional<std::string> fault = access_fault(name, listener);
  if (!fault || !context.overrides.listening) {
    return std::nullopt;
  }
  if (node != nullptr && !address) {
    node->fail(*fault);
  }
  return Error{"bad_config", *fault};
}

}  // namespace

void read_listener(const Node& node, const Context& context, bool read_token, Listener& listener) {
  const Node* address = &node;
  if (node.kind() == Node::Kind::map) {
    node.allow_keys("a listener", {"address", "token", "token_file", "token_env", "tls", "insecure"});
    address = node.find("address");
  }
  if (address != nullptr) {
    address->refuse_if(set_address(address->text("a listener's address"), listener));
  }
  if (read_token) {
    read_secret(node, "token", context, listener.token);
  }
  if (const Node* insecure = node.find("insecure")) {
    listener.insecure = insecure->flag("insecure");
  }
  if (const Node* tls = node.find("tls")) {
    tls->allow_keys("a listener's tls", {"cert_file", "key_file", "ca_file"});
    listener.tls = read_tls(*tls, context);
    if (listener.tls->cert_file.empty()) {
      tls->fail("tls has no certificate; give cert_file and key_file");
    }
  }
}

std::optional<Error> read_store(const Node& root, const Context& context, store::Options& options,
                                Fingerprinter& fingerprinter) {
  const Node& section = section_of(root, "store");
  const Node* url = &section;
  if (section.kind() != Node::Kind::scalar) {
    section.allow_keys("store", {"url",
                                 "timeout",
                                 "prefix",
                                 "max_keys",
                                 "instances",
                                 "snapshot",
                                 "snapshot_interval",
                                 "tls",
                                 "secret",
                                 "secret_file",
                                 "secret_env",
                                 "username",
                                 "username_file",
                                 "username_env",
                                 "password",
                                 "password_file",
                                 "password_env",
                                 "sentinel_username",
                                 "sentinel_username_file",
                                 "sentinel_username_env",
                                 "sentinel_password",
                                 "sentinel_password_file",
                                 "sentinel_password_env"});
    url = section.find("url");
  }
  store::redis::Options redis;
  read_duration(section, "timeout", redis.timeout);
  if (const Node* prefix = section.find("prefix")) {
    redis.prefix = prefix->text("prefix");
    if (!is_word(redis.prefix, "_-.:") || redis.prefix.size() > 64) {
      prefix->fail(
          fmt::format("{} is not a valid prefix; use 1 to 64 ASCII letters, digits, '_', '-', '.' and ':'",
                      quote(redis.prefix)));
    }
  }
  if (const Node* tls = section.find("tls")) {
    redis.tls = read_client_tls(*tls, context);
  }
  read_number(section, "max_keys", 4'000'000'000, options.memory.max_keys);
  read_number(section, "instances", 1'000'000, options.instances);
  read_path(section, "snapshot", context, options.snapshot);
  read_duration(section, "snapshot_interval", options.snapshot_interval);
  std::string secret;
  read_secret(section, "secret", context, secret);
  fingerprinter = Fingerprinter(secret);

  const std::optional<std::string>& given = context.overrides.store;
  const std::string text = given.value_or(url != nullptr ? url->text("url") : "memory");
  if (equal_ignoring_case(text, "memory")) {
    return std::nullopt;
  }
  Result<store::redis::Location> location = store::redis::Location::parse(text);
  if (!location && given) {
    return location.error();
  }
  redis.location = (url != nullptr ? *url : section).require(std::move(location));
  read_redis(section, context, redis);
  if (const Node* snapshot = section.find("snapshot"); snapshot != nullptr && !given) {
    snapshot->fail("snapshot belongs to the memory store; remove it, since Redis keeps its own state");
  }
  options.snapshot.clear();
  options.redis = std::move(redis);
  return std::nullopt;
}

void read_log(const Node& root, Log& log) {
  const Node& section = section_of(root, "log");
  section.allow_keys("log", {"format", "refusals_per_minute"});
  if (const Node* format = section.find("format")) {
    log.format = static_cast<log::Format>(format->choice("format", Words{"text", "json"}));
  }
  if (const Node* refusals = section.find("refusals_per_minute")) {
    log.refusals_a_minute = refusals->number("refusals_per_minute", 0, 60'000);
  }
}

std::optional<Error> read_server(const Node& root, const Context& context, Server& server) {
  const Node& section = section_of(root, "server");
  section.allow_keys("server", {"threads", "max_connections", "idle_timeout", "request_timeout",
                                "drain_delay", "drain_timeout"});
  read_number(section, "threads", max_threads, server.threads);
  read_number(section, "max_connections", 10'000'000, server.max_connections);
  read_duration(section, "idle_timeout", server.idle_timeout);
  read_duration(section, "request_timeout", server.request_timeout);
  read_duration(section, "drain_delay", server.drain_delay, true);
  read_duration(section, "drain_timeout", server.drain_timeout, true);

  const Node& gateway = section_of(root, "gateway");
  gateway.allow_keys("gateway", {"max_delay"});
  read_duration(gateway, "max_delay", server.gateway_max_delay, true);

  const Node& listen = section_of(root, "listen");
  listen.allow_keys("listen", {"api", "admin", "proxy", "grpc", "resp"});
  const Overrides& given = context.overrides;
  std::optional<Error> error =
      set_up_listener(listen, "api", context, given.api, given.api_token, server.api);
  error =
      error ? error : set_up_listener(listen, "admin", context, given.admin, given.admin_token, server.admin);
  error = error ? error : set_up_listener(listen, "grpc", context, given.grpc, {}, server.grpc, &server.api);
  return error ? error : set_up_listener(listen, "resp", context, given.resp, {}, server.resp, &server.api);
}

}  // namespace penstock::config
