#include "engine/engine.hpp"

#include <fmt/core.h>

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace penstock::engine {
namespace {

using namespace std::chrono_literals;

constexpr Micros sweep_interval = 100ms;
constexpr Micros between_prunings = 1min;
constexpr Micros between_eviction_warnings = 10min;

}  // namespace

Engine::Engine(std::unique_ptr<store::SharedStores> stores, std::shared_ptr<const policy::PolicySet> policies)
    : stores_(std::move(stores)), registry_(std::move(policies)) {}

Engine::~Engine() {
  if (const std::optional<Error> error = close()) {
    log::error(error->message);
  }
}

Result<std::unique_ptr<Engine>> Engine::open(store::Options options,
                                             std::shared_ptr<const policy::PolicySet> policies) {
  const std::string path = options.snapshot;
  ASSIGN_OR_RETURN(std::unique_ptr<store::SharedStores> stores,
                   store::SharedStores::open(std::move(options)));
  std::unique_ptr<Engine> engine(new Engine(std::move(stores), std::move(policies)));
  if (!path.empty()) {
    ASSIGN_OR_RETURN(store::memory::Snapshot snapshot, store::memory::Snapshot::claim(path));
    const store::Replica overrides = engine->registry_.replica();
    RETURN_IF_ERROR(snapshot.restore(engine->stores_->memory, &overrides));
    engine->snapshot_ = std::move(snapshot);
  }
  return engine;
}

void Engine::start_maintenance() {
  maintenance_thread_ = std::jthread([this](const std::stop_token& stop) { run_maintenance(stop); });
}

std::optional<Error> Engine::close() {
  maintenance_thread_ = {};
  const std::optional<store::memory::Snapshot> snapshot = std::exchange(snapshot_, std::nullopt);
  return snapshot ? snapshot->save(stores_->memory, registry_.contents()) : std::nullopt;
}

void Engine::run_maintenance(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  Deadline next_snapshot = Monotonic::now() + stores_->options.snapshot_interval;
  Deadline next_warning;
  Deadline next_pruning;
  std::uint64_t evictions = 0;
  bool saving_fails = false;
  while (!stopped.wait_for(lock, stop, sweep_interval, [&] { return stop.stop_requested(); })) {
    stores_->memory.sweep();
    if (Monotonic::now() >= next_pruning) {
      registry_.drop_ended(system_now());
      next_pruning = Monotonic::now() + between_prunings;
    }
    if (stores_->memory.evictions() > evictions && Monotonic::now() >= next_warning) {
      evictions = stores_->memory.evictions();
      next_warning = Monotonic::now() + between_eviction_warnings;
      log::warn(
          fmt::format("the memory store is at store.max_keys, and has dropped {} of the least used keys",
                      with_commas(static_cast<std::int64_t>(evictions))));
    }
    if (snapshot_ && Monotonic::now() >= next_snapshot) {
      const std::optional<Error> error = snapshot_->save(stores_->memory, registry_.contents());
      if (std::exchange(saving_fails, error.has_value()) != error.has_value()) {
        error ? log::error(error->message) : log::info("the snapshot is being written again");
      }
      next_snapshot = Monotonic::now() + stores_->options.snapshot_interval;
    }
  }
}

}  // namespace penstock::engine
