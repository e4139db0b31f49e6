#include <algorithm>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "config/listeners.hpp"
#include "config/named_tokens.hpp"
#include "config/sections.hpp"
#include "policy/rate.hpp"

namespace penstock::config {
namespace {

using Access = ListenerSetting::Access;

// Accepts an address, or `off`.
std::optional<Error> set_address(std::string_view text, Listener& listener) {
  if (equal_ignoring_case(text, "off") || equal_ignoring_case(text, "false")) {
    listener.address.reset();
  } else {
    ASSIGN_OR_RETURN(listener.address, net::Endpoint::parse(text));
  }
  return std::nullopt;
}

Listener default_listener(std::string_view name) {
  Listener listener;
  set_address(std::ranges::find(listener_settings, name, &ListenerSetting::name)->default_address, listener);
  return listener;
}

// `settings` are those that only this listener has.
void read_listener(const Node& node, const Context& context, bool read_token, Listener& listener,
                   std::vector<Setting> settings) {
  const auto read_address = [&](const Node& address) {
    address.refuse_if(set_address(address.text("a listener's address"), listener));
  };
  if (node.kind() != Node::Kind::map) {
    read_address(node);
    return;
  }
  settings.insert(
      settings.begin(),
      {setting("address", read_address), secret_setting("token", context, listener.token, read_token),
       setting("tls",
               [&](const Node& tls) {
                 if (listener.tls.emplace(read_tls(tls, context, false)).cert_file.empty()) {
                   tls.fail("tls has no certificate; give cert_file and key_file");
                 }
               }),
       setting("insecure", [&](const Node& insecure) { listener.insecure = insecure.flag("insecure"); })});
  read_settings(node, "a listener", settings);
}

// Whether the listener has a token, requires client certificates, or is marked `insecure`.
bool is_guarded(const Listener& listener) {
  return !listener.token.empty() || !listener.named_tokens.empty() || listener.insecure ||
         (listener.tls && !listener.tls->ca_file.empty());
}

std::string_view token_variable(std::string_view listener) {
  return listener == "admin" ? "PENSTOCK_ADMIN_TOKEN" : "PENSTOCK_API_TOKEN";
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
      "{0} would listen on {1}, open to anyone who can reach it; set {2}, or under "
      "listen.{0} give a token, tls with a ca_file, or insecure: true",
      name, listener.address->to_string(), token_variable(name));
}

// Requires that `api` has been set up first.
std::optional<Error> set_up_listener(const Node* node, const ListenerSetting& declared,
                                     const Context& context, Server& server) {
  const auto [address, token] = context.overrides.for_listener(declared.name);
  Listener& listener = server.listeners[declared.name] = default_listener(declared.name);
  if (node != nullptr && declared.access == Access::open) {
    node->refuse_if(set_address(node->text(fmt::format("the {}'s address", declared.name)), listener));
  } else if (node != nullptr) {
    const Setting named_tokens = setting(
        "tokens", [&](const Node& tokens) { listener.named_tokens = read_named_tokens(tokens, context); });
    read_listener(*node, context, context.overrides.listening && !token, listener,
                  declared.name == "admin" ? std::vector{named_tokens} : std::vector<Setting>());
  }
  listener.token = token.value_or(listener.token);
  if (const auto twin = std::ranges::find(listener.named_tokens, listener.token, &NamedToken::token);
      !listener.token.empty() && twin != listener.named_tokens.end()) {
    return make_error("bad_config",
                      "token '{}' has the same secret as the admin listener's own token, which may change "
                      "everything; give each its own",
                      twin->name);
  }
  if (declared.access == Access::api_token && !is_guarded(listener)) {
    listener.token = server.listeners.at("api").token;
  }
  if (const std::optional<Error> error = address ? set_address(*address, listener) : std::nullopt) {
    return make_error(error->code, "--{}: {}", declared.name, error->message);
  }
  const std::optional<std::string> problem =
      declared.access == Access::open ? std::nullopt : access_error(declared.name, listener);
  if (!problem || !context.overrides.listening) {
    return std::nullopt;
  }
  // Production may set the token's variable, which the file does not name.
  if (listener.token.empty() &&
      context.skips_secret(
          node != nullptr ? node->place() : Place{},
          fmt::format("{}, without which {} will not listen on {}", token_variable(declared.name),
                      declared.name, listener.address.value_or(net::Endpoint{}).to_string()))) {
    return std::nullopt;
  }
  if (node != nullptr && !address) {
    node->fail(*problem);
  }
  return Error{"bad_config", *problem};
}

void read_log(const Node& section, Log& log) {
  const auto read_format = [&](const Node& format) {
    log.format = static_cast<log::Format>(format.choice("format", Words{"text", "json"}));
  };
  read_settings(section, "log",
                {setting("format", read_format),
                 number_setting("refusals_per_minute", log.refusals_per_minute, 0, 60'000)});
}

// Reads `server`, `gateway` and `listen`.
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
    RETURN_IF_ERROR(set_up_listener(listen.find(declared.name), declared, context, server));
  }
  return std::nullopt;
}

// The URL is never quoted, since it may hold a password.
std::optional<Error> set_upstream(std::string_view url, Proxy& proxy) {
  std::string_view rest = trim(url);
  const std::string scheme = lowered(rest.substr(0, rest.find(':')));
  proxy.upstream_tls = scheme == "https";
  if (scheme != "unix") {
    if ((scheme != "http" && scheme != "https") || !rest.substr(scheme.size()).starts_with("://")) {
      return Error{"bad_upstream",
                   "the upstream has no known scheme; write http://host:port, https://host or unix:/path"};
    }
    rest.remove_prefix(scheme.size() + 3);
    rest.remove_suffix(rest.ends_with('/') ? 1 : 0);
    if (rest.find_first_of("/?#@") != std::string_view::npos) {
      return Error{"bad_upstream",
                   "the upstream has a path or a user, but gets each request as it was sent; give only "
                   "its host and port"};
    }
  }
  ASSIGN_OR_RETURN(proxy.upstream, net::Endpoint::parse(rest, proxy.upstream_tls ? 443 : 80));
  if (!proxy.upstream.is_unix() && proxy.upstream.port == 0) {
    return Error{"bad_upstream", "the upstream's port is 0; give the one that it listens on"};
  }
  return std::nullopt;
}

// Requires that the listeners have been read.
std::optional<Error> read_proxy(const Node& root, const Context& context, Server& server) {
  Proxy& proxy = server.proxy;
  const Overrides& given = context.overrides;
  const Node* const address = section_of(root, "listen").find("proxy");
  const Node& section = section_of(root, "proxy");
  const Node* const upstream = section.find("upstream");
  const auto read_upstream = [&](const Node& url) {
    url.refuse_if(set_upstream(url.text("upstream"), proxy));
  };
  const auto read_upstream_tls = [&](const Node& tls) {
    proxy.tls = read_tls(tls, context, true);
    if (!proxy.upstream_tls && !given.upstream) {
      tls.fail(
          "tls is for an https:// upstream, and the proxy does not terminate TLS; "
          "remove it, or change the upstream");
    }
  };
  const auto read_lease = [&](const Node& lease) {
    proxy.lease = lease.require(policy::parse_duration(lease.text("lease")));
    if (proxy.lease < Proxy::shortest_lease || proxy.lease > Proxy::longest_lease) {
      lease.fail(fmt::format("lease is {}; use from 1s to 30s", quote(lease.text("lease"))));
    }
  };
  read_settings(section, "proxy",
                {setting("upstream", read_upstream), setting("tls", read_upstream_tls),
                 duration_setting("connect_timeout", proxy.connect_timeout),
                 duration_setting("response_timeout", proxy.response_timeout),
                 duration_setting("stream_timeout", proxy.stream_timeout),
                 duration_setting("client_timeout", proxy.client_timeout),
                 duration_setting("pool_timeout", proxy.pool_timeout), setting("lease", read_lease),
                 size_setting("max_searched_body", proxy.max_searched_body),
                 size_setting("max_searched_total", proxy.max_searched_total)});
  if (proxy.max_searched_body > proxy.max_searched_total) {
    section.fail(
        "max_searched_body is over max_searched_total, so such a body could never be held; raise the total");
  }
  if (const std::optional<Error> error =
          given.upstream ? set_upstream(*given.upstream, proxy) : std::nullopt) {
    return Error{error->code, "--upstream: " + error->message};
  }
  const std::optional<net::Endpoint>& own = server.listeners.at("proxy").address;
  const bool has_upstream = upstream != nullptr || given.upstream;
  std::string problem;
  if (own && !has_upstream) {
    problem = "the proxy has no upstream; give --upstream URL, or proxy.upstream";
  } else if (has_upstream && address == nullptr && !given.for_listener("proxy").address) {
    problem = "there is an upstream, but no proxy listens; give --proxy ADDRESS, or listen.proxy";
  } else if (own && (*own == proxy.upstream ||
                     (own->port == proxy.upstream.port && !own->is_unix() && proxy.upstream.is_local() &&
                      (own->host == "0.0.0.0" || own->host == "::" || own->host == "localhost" ||
                       (own->host == "127.0.0.1" && proxy.upstream.host == "localhost"))))) {
    problem = "the upstream is the proxy itself; give the app's address";
  }
  if (problem.empty() || !given.listening) {
    return std::nullopt;
  }
  if (const Node* node = address != nullptr ? address : upstream) {
    node->fail(problem);
  }
  return Error{"bad_config", problem};
}

}  // namespace

std::optional<Error> read_process_settings(const Node& root, const Context& context, Config& config,
                                           policy::PolicySet& set) {
  RETURN_IF_ERROR(read_stores(root, context, config.store, set));
  RETURN_IF_ERROR(read_server(root, context, config.server));
  RETURN_IF_ERROR(read_proxy(root, context, config.server));
  read_log(section_of(root, "log"), config.log);
  std::uint64_t& hash = config.settings_hash;
  for (const std::string_view section : {"store", "stores", "listen", "server", "gateway", "proxy", "log"}) {
    hash = hash * 31 + section_of(root, section).hash();
  }
  for (const auto& [name, listener] : config.server.listeners) {
    hash = hash * 31 + stable_hash(listener.token);
    for (const NamedToken& named : listener.named_tokens) {
      hash = hash * 31 + stable_hash(named.token);
    }
  }
  return std::nullopt;
}

Result<Listener> load_admin_listener(const std::optional<std::string>& path,
                                     const std::optional<std::string>& address,
                                     const std::optional<std::string>& token) {
  ASSIGN_OR_RETURN(std::string text, path ? read_file(*path, max_file_bytes) : std::string());
  std::vector<FileStamp> files;
  const Context context{
      .folder = std::filesystem::path(path.value_or("")).parent_path(), .overrides = {}, .files = files};
  Listener listener = default_listener("admin");
  try {
    const Document document(std::move(text));
    if (const Node* node = section_of(document.root(), "listen").find("admin")) {
      // A client has its own token, and need not be able to read the others.
      read_listener(*node, context, !token, listener, {setting("tokens", [](const Node& /*tokens*/) {})});
    }
  } catch (const ConfigError& error) {
    return make_error("bad_config", "{}: {}", located(path.value_or(""), error.place), error.what());
  }
  listener.token = token.value_or(listener.token);
  RETURN_IF_ERROR(address ? set_address(*address, listener) : std::nullopt);
  return listener;
}

}  // namespace penstock::config
