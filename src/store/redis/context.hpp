#pragma once

#include <memory>

#include "base/error.hpp"
#include "store/redis/connection/secrets.hpp"
#include "store/redis/metrics.hpp"

namespace penstock::store::redis {

// What the threads' Redis stores share.
struct Context {
  // Fails only if the TLS files cannot be used.
  static Result<std::unique_ptr<Context>> make(const Options& options) {
    auto context = std::make_unique<Context>();
    context->options = options;
    context->one_slot_a_call = options.location.topology == Topology::cluster;
    RETURN_IF_ERROR(context->secrets.refresh_tls());
    return context;
  }

  // A server that owes a reply and sends none for this long is down.
  [[nodiscard]] Micros longest_silence() const { return 8 * options.timeout; }

  Options options;
  Health health;
  Secrets secrets{options, health};
  // This is set on a Cluster, and once a single endpoint has answered CROSSSLOT.
  std::atomic<bool> one_slot_a_call = false;
  std::atomic<bool> awaits_overrides = false;
};

}  // namespace penstock::store::redis
