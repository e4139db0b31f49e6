#pragma once

#include <functional>
#include <memory>

#include "engine/engine.hpp"
#include "engine/verdict.hpp"
#include "net/loop.hpp"

namespace penstock::store::redis {
class RedisStore;
}

namespace penstock::engine {

// One check on its way through the engine. Meant to be filled again, which allocates nothing.
struct Job {
  store::Bill bill;
  Verdict verdict;
  std::function<void()> on_decided;

  // When the verdict's delay is over. It runs from the decision, so a late reply changes no order.
  [[nodiscard]] Deadline slot() const { return bill.decided_at.value_or(Monotonic::now()) + verdict.delay; }
};

// Decides from one thread: it asks the store, and applies the failure modes.
class Worker {
 public:
  // With the memory store the loop is never used.
  Worker(Engine& engine, net::Loop& loop);
  ~Worker();

  // Returns true if the verdict is ready. Otherwise `on_decided` is called from the loop, within the
  // store's timeout, and until then the job must not be touched or destroyed.
  bool decide(Job& job);

  // The same, for the memory store only, from any thread.
  static void decide_in_memory(Engine& engine, Job& job);

  // Runs the loop until the first attempt to reach Redis has ended, for `patience` at most.
  void await_store(Micros patience);

  // Runs the loop until every Redis key under the prefix has been removed.
  std::optional<Error> remove_all_keys();

 private:
  void conclude(Job& job);
  void count_locally(store::Bill& bill);

  Engine& engine_;
  std::unique_ptr<store::redis::RedisStore> redis_;
  store::Bill local_;
};

}  // namespace penstock::engine
