#include "engine/engine.hpp"

#include <fmt/core.h>

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/log.hpp"
#include "base/text.hpp"
#include "store/redis/context.hpp"

namespace penstock::engine {
namespace {

using namespace std::chrono_literals;

constexpr Micros sweep_interval = 100ms;
constexpr Micros between_prunings = 1min;
constexpr Micros spell_without_room = 5s;
constexpr Micros between_eviction_warnings = 10min;

}  // namespace

Engine::Engine(store::Options options, std::shared_ptr<const policy::PolicySet> policies)
    : options_(std::move(options)), rulebook_(std::move(policies)), memory_(options_.memory) {}

Engine::~Engine() {
  if (const std::optional<Error> error = close()) {
    log::error(error->message);
  }
}

Result<std::unique_ptr<Engine>> Engine::open(store::Options options,
                                             std::shared_ptr<const policy::PolicySet> policies) {
  std::unique_ptr<Engine> engine(new Engine(std::move(options), std::move(policies)));
  if (const std::optional<store::redis::Options>& redis = engine->options_.redis) {
    Result<std::unique_ptr<store::redis::Context>> context = store::redis::Context::make(*redis);
    if (!context) {
      return context.error();
    }
    engine->redis_ = *std::move(context);
  }
  if (!engine->options_.snapshot.empty()) {
    Result<store::memory::Snapshot> snapshot = store::memory::Snapshot::claim(engine->options_.snapshot);
    if (!snapshot) {
      return snapshot.error();
    }
    const store::Replica overrides = engine->rulebook_.replica();
    if (std::optional<Error> error = snapshot->restore(engine->memory_, &overrides)) {
      return *std::move(error);
    }
    engine->snapshot_ = *std::move(snapshot);
  }
  return engine;
}

void Engine::start_upkeep() {
  upkeep_ = std::jthread([this](const std::stop_token& stop) { keep_up(stop); });
}

std::optional<Error> Engine::close() {
  upkeep_ = {};
  const std::optional<store::memory::Snapshot> snapshot = std::exchange(snapshot_, std::nullopt);
  return snapshot ? snapshot->save(memory_, rulebook_.contents()) : std::nullopt;
}

void Engine::keep_up(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  Deadline next_snapshot = Monotonic::now() + options_.snapshot_interval;
  Deadline next_warning;
  Deadline next_pruning;
  std::uint64_t evictions = 0;
  bool saving_fails = false;
  while (!stopped.wait_for(lock, stop, sweep_interval, [&] { return stop.stop_requested(); })) {
    memory_.sweep();
    if (Monotonic::now() >= next_pruning) {
      rulebook_.drop_ended(system_now());
      next_pruning = Monotonic::now() + between_prunings;
    }
    if (memory_.evictions() > evictions && Monotonic::now() >= next_warning) {
      evictions = memory_.evictions();
      next_warning = Monotonic::now() + between_eviction_warnings;
      log::warn(
          fmt::format("the memory store is at store.max_keys, and has dropped {} of the least used keys",
                      with_commas(static_cast<std::int64_t>(evictions))));
    }
    if (snapshot_ && Monotonic::now() >= next_snapshot) {
      const std::optional<Error> error = snapshot_->save(memory_, rulebook_.contents());
      if (std::exchange(saving_fails, error.has_value()) != error.has_value()) {
        error ? log::error(error->message) : log::info("the snapshot is being written again");
      }
      next_snapshot = Monotonic::now() + options_.snapshot_interval;
    }
  }
}

void Engine::note_no_room() {
  const Deadline now = Monotonic::now();
  if (last_without_room_.exchange(now) < now - spell_without_room) {
    log::error(
        "the memory store has no room, since it never drops holds, blocks or a deny policy's keys; new "
        "subjects follow "
        "on_store_error until some expire or store.max_keys is raised");
  }
}

Engine::Standing Engine::standing() const {
  return {.keys = memory_.size(),
          .evictions = memory_.evictions(),
          .open_breakers = redis_ ? redis_->health.outages() : 0};
}

std::optional<store::Trouble> Engine::trouble() const {
  if (last_without_room_.load() > Monotonic::now() - spell_without_room) {
    return store::Trouble{.why = "the memory store has no room"};
  }
  return redis_ ? redis_->health.trouble() : std::nullopt;
}

}  // namespace penstock::engine
