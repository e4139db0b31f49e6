#pragma once

#include "engine/engine.hpp"
#include "engine/job.hpp"

namespace penstock::engine {

class ThreadMetrics;

// Submits one thread's jobs to the store, and derives and records their verdicts.
class Worker {
 public:
  // `metrics` may be null.
  Worker(Engine& engine, net::Loop& loop, ThreadMetrics* metrics = nullptr);

  // Returns true if the job is done. Otherwise the job's `on_done` is called from the loop, within the
  // store's timeout, and until then the job must not be changed.
  bool run(Job& job);

  // Counts a finished Charge in the metrics and the alarms. run() does so itself, unless the job is a query.
  void record(const Job& job);

  // Delivers a copy of the job's Settle in the background, and retries it while its hold lasts.
  void settle_in_background(const Job& job, const store::SettleQueue::Terms& terms = {}) {
    stack_.settles().add(job.transaction(), job.pending_.borrowed_from(), terms);
  }

  // What the outcome of an admitted Charge says of its hold.
  [[nodiscard]] store::SettleQueue::Terms terms_of_hold(const Job& admitted) const;

  // Whether no settle or refund is left to finish in the background.
  [[nodiscard]] bool is_idle() const { return stack_.is_idle(); }

  // Runs a job on the memory store. Thread-safe.
  static void run_in_memory(Engine& engine, Job& job);

  // Prefetching several jobs before running them is faster.
  void prefetch(Job& job) const { job.pending_.prefetch_from(stack_.top()); }

  // From now on keeps the process's live overrides in step with Redis. One worker does that.
  void follow_overrides();

  // Changes live overrides, for the worker that follows them. Calls back once, perhaps at once.
  void write(std::vector<store::Change> changes,
             const std::function<void(const std::optional<Error>&)>& on_written);

  // This thread's client of the default store, or null if that is the memory store.
  [[nodiscard]] store::redis::RedisStore* redis() const { return stack_.redis(); }

  // Runs the loop until the first attempt to reach Redis has ended, or the timeout has passed.
  void await_store(Micros timeout);

  // Runs the loop until every Redis key under the prefix has been removed.
  std::optional<Error> remove_all_keys();

 private:
  void conclude(Job& job);

  Engine& engine_;
  ThreadMetrics* metrics_;
  store::Stack stack_;
  std::uint32_t runs_ = 0;
  std::chrono::nanoseconds last_duration_{};
};

}  // namespace penstock::engine
