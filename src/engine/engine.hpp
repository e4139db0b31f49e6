#pragma once

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "engine/rulebook.hpp"
#include "store/memory/snapshot.hpp"
#include "store/options.hpp"

namespace penstock::store::redis {
struct Context;
}

namespace penstock::engine {

// The stores that a process's threads share. Thread-safe. Each thread decides through its own Worker,
// and the engine must outlive them.
class Engine {
 public:
  // Fails if TLS files or the snapshot cannot be used. A Redis that is down is no failure.
  static Result<std::unique_ptr<Engine>> open(store::Options options,
                                              std::shared_ptr<const policy::PolicySet> policies);

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Starts a thread that drops expired keys and writes snapshots. A replay, whose bills bring their own
  // time, goes without.
  void start_upkeep();

  // Stops that thread, and writes the last snapshot. The destructor does it otherwise.
  std::optional<Error> close();

  [[nodiscard]] std::optional<store::Trouble> trouble() const;

  struct Standing {
    std::size_t keys;  // These two are the memory store's.
    std::uint64_t evictions;
    std::size_t open_breakers;
  };
  [[nodiscard]] Standing standing() const;

  [[nodiscard]] Rulebook& rulebook() { return rulebook_; }
  [[nodiscard]] const store::Options& options() const { return options_; }

 private:
  friend class Worker;

  Engine(store::Options options, std::shared_ptr<const policy::PolicySet> policies);
  void keep_up(const std::stop_token& stop);
  void note_no_room();

  store::Options options_;
  Rulebook rulebook_;
  store::memory::MemoryStore memory_;  // With Redis, it holds the limits that fall back to this process.
  std::unique_ptr<store::redis::Context> redis_;
  std::optional<store::memory::Snapshot> snapshot_;
  std::atomic<Deadline> last_without_room_{Deadline::min()};
  std::jthread upkeep_;
};

}  // namespace penstock::engine
