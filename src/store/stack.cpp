#include "store/stack.hpp"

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
    Result<std::unique_ptr<redis::Context>> context = redis::Context::make(*settings);
    if (!context) {
      return context.error();
    }
    shared->redis = *std::move(context);
    shared->key_versions = std::make_unique<KeyVersions>();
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
      push<DenyCache>(top(), *shared.key_versions,
                      metrics != nullptr ? &metrics->remembered_refusals : nullptr);
    }
    if (options.location.topology == redis::Topology::cluster) {
      push<MultiSlot>(top(), options.timeout);
    }
    push<Fallback>(top(), shared.memory, shared.options.instances);
  }
}

}  // namespace penstock::store
