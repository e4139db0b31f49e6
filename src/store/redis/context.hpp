#pragma once

#include <memory>
#include <optional>

#include "net/tls.hpp"
#include "store/redis/connection/health.hpp"
#include "store/redis/metrics.hpp"
#include "store/redis/options.hpp"

namespace penstock::store::redis {

// What the threads' Redis stores share.
struct Context {
  // Fails only if the TLS files cannot be used.
  static Result<std::unique_ptr<Context>> make(const Options& options) {
    auto context = std::make_unique<Context>();
    context->options = options;
    if (options.location.tls) {
      Result<net::TlsContext> tls = net::TlsContext::load(net::TlsContext::Role::client, options.tls);
      if (!tls) {
        return tls.error();
      }
      context->tls = std::make_unique<net::TlsContext>(*std::move(tls));
    }
    return context;
  }

  // A server that owes a reply and sends none for this long is down.
  [[nodiscard]] Micros longest_silence() const { return 8 * options.timeout; }

  Options options;
  std::unique_ptr<net::TlsContext> tls;
  Health health;
};

}  // namespace penstock::store::redis
