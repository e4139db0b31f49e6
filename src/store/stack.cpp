#include "store/stack.hpp"

#include "base/error.hpp"
#include "store/layers/deny_cache.hpp"
#include "store/layers/fallback.hpp"
#include "store/layers/multi_slot.hpp"
#include "store/redis/redis_store.hpp"

namespace penstock::store {

SharedStores::SharedStores(Options chosen) : options(std::move(chosen)), memory(options.memory) {}
SharedStores::~SharedStores() = default;

Result<std::unique_ptr<SharedStores>> SharedStores::open(Options options) {
  auto shared = std::make_unique<SharedStores>(std::move(options));
  if (const std::optional<redis::Options>& settings = shared->options.redis) {
    shared->redis = std::make_unique<redis::Context>();
    shared->redis->options = *settings;
    if (settings->location.tls) {
      ASSIGN_OR_RETURN(net::TlsContext tls,
                       net::TlsContext::load(net::TlsContext::Role::client, settings->tls));
      shared->redis->tls = std::make_unique<net::TlsContext>(std::move(tls));
    }
    shared->last_writes = std::make_unique<LastWrites>();
  }
  return shared;
}

std::optional<StoreProblem> SharedStores::problem() const {
  if (memory.lacks_room()) {
    return StoreProblem{.why = "the memory store has no room"};
  }
  return redis ? redis->health.problem() : std::nullopt;
}

std::size_t SharedStores::open_breakers() const { return redis ? redis->health.outages() : 0; }

template <typename Kind, typename... Arguments>
Kind& Stack::push(Arguments&&... arguments) {
  top_ = owned_.emplace_back(std::make_unique<Kind>(std::forward<Arguments>(arguments)...)).get();
  return static_cast<Kind&>(*top_);
}

// The stack is built from the bottom up, so a transaction meets the last layer first.
Stack::Stack(SharedStores& shared, net::Loop& loop, redis::RedisMetrics* metrics) : top_(&shared.memory) {
  if (shared.redis) {
    const redis::Options& options = shared.redis->options;
    redis_ = &push<redis::RedisStore>(loop, *shared.redis, metrics);
    if (!options.replay) {
      push<DenyCache>(top(), *shared.last_writes,
                      metrics != nullptr ? &metrics->remembered_refusals : nullptr);
    }
    if (options.location.topology == redis::Topology::cluster) {
      push<MultiSlot>(top(), options.timeout);
    }
    push<Fallback>(top(), shared.memory, shared.options.instances);
  }
}

}  // namespace penstock::store
