#include <fmt/core.h>

#include "base/text.hpp"
#include "config/settings.hpp"

namespace penstock::config {
namespace {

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
  const Result<net::Endpoint> endpoint = net::Endpoint::parse(rest, proxy.upstream_tls ? 443 : 80);
  if (!endpoint || (!endpoint->is_unix() && endpoint->port == 0)) {
    return endpoint ? Error{"bad_upstream", "the upstream's port is 0; give the one that it listens on"}
                    : endpoint.error();
  }
  proxy.upstream = *endpoint;
  return std::nullopt;
}

}  // namespace

std::optional<Error> read_proxy(const Node& root, const Context& context, Server& server) {
  Proxy& proxy = server.proxy;
  const Overrides& given = context.overrides;
  const Node* const address = section_of(root, "listen").find("proxy");
  const Node* upstream = nullptr;
  read_settings(section_of(root, "proxy"), "proxy",
                {setting("upstream",
                         [&](const Node& url) {
                           upstream = &url;
                           url.refuse_if(set_upstream(url.text("upstream"), proxy));
                         }),
                 setting("tls",
                         [&](const Node& tls) {
                           proxy.tls = read_tls(tls, context, true);
                           if (!proxy.upstream_tls && !given.upstream) {
                             tls.fail(
                                 "tls is for an https:// upstream, and the proxy does not terminate TLS; "
                                 "remove it, or change the upstream");
                           }
                         }),
                 duration_setting("connect_timeout", proxy.connect_timeout),
                 duration_setting("response_timeout", proxy.response_timeout),
                 duration_setting("stream_timeout", proxy.stream_timeout),
                 duration_setting("client_timeout", proxy.client_timeout),
                 duration_setting("pool_timeout", proxy.pool_timeout)});
  if (const std::optional<Error> error =
          given.upstream ? set_upstream(*given.upstream, proxy) : std::nullopt) {
    return Error{error->code, "--upstream: " + error->message};
  }
  const std::optional<net::Endpoint>& own = server.listeners.at("proxy").address;
  const bool has_upstream = upstream != nullptr || given.upstream;
  std::string fault;
  if (own && !has_upstream) {
    fault = "the proxy has no upstream; give --upstream URL, or proxy.upstream";
  } else if (has_upstream && address == nullptr && !given.for_listener("proxy").address) {
    fault = "there is an upstream, but no proxy listens; give --proxy ADDRESS, or listen.proxy";
  } else if (own && (*own == proxy.upstream ||
                     (own->port == proxy.upstream.port && !own->is_unix() && proxy.upstream.is_local() &&
                      (own->host == "0.0.0.0" || own->host == "::" || own->host == "localhost" ||
                       (own->host == "127.0.0.1" && proxy.upstream.host == "localhost"))))) {
    fault = "the upstream is the proxy itself; give the app's address";
  }
  if (fault.empty() || !given.listening) {
    return std::nullopt;
  }
  if (const Node* node = address != nullptr ? address : upstream) {
    node->fail(fault);
  }
  return Error{"bad_config", fault};
}

}  // namespace penstock::config
