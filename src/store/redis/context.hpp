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
  // A server that owes a reply and sends none for this long is down.
  [[nodiscard]] Micros longest_silence() const { return 8 * options.timeout; }

  Options options;
  std::unique_ptr<net::TlsContext> tls;
  Health health;
};

}  // namespace penstock::store::redis
