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

class Meter;

// One check on its way through the engine. Meant to be filled again, which allocates nothing.
struct Job {
  std::shared_ptr<const policy::PolicySet> policies{};  // Keeps what the bill borrows across a reload.
  store::Bill bill;
  Verdict verdict;
  std::function<void()> on_decided;
  Deadline asked_at{};
  bool terse = false;  // The verdict of a plain admission need not have lines, or a delay.

  // For a hold that was opened; otherwise empty.
  [[nodiscard]] std::string_view ticket() const {
    return verdict.allowed() && !bill.dry_run ? std::string_view(bill.ticket) : "";
  }

  // When the verdict's delay is over. It runs from the decision, so a late reply changes no order.
  [[nodiscard]] Deadline slot() const { return bill.decided_at.value_or(Monotonic::now()) + verdict.delay; }
};

// What to tell the caller of a settle or a reset whose bill has failed.
Error amendment_failure();

// Decides from one thread: it asks the store, and applies the failure modes.
class Worker {
 public:
  // With the memory store the loop is never used. Decisions are recorded on `meter`, if there is one.
  Worker(Engine& engine, net::Loop& loop, Meter* meter = nullptr);
  ~Worker();

  // Returns true if the verdict is ready. Otherwise `on_decided` is called from the loop, within the
  // store's timeout, and until then the job must not be touched or destroyed.
  bool decide(Job& job);

  // May be called for several jobs before each is decided or amended, which is then quicker.
  void foresee(Job& job) const {
    if (!redis_) {
      engine_.memory_.foresee(job.bill);
    }
  }

  // Either, for the memory store only, from any thread.
  static void decide_in_memory(Engine& engine, Job& job);

  // Like decide(), for a settle, a reset or a credit. The bill's `failure` and `amended` are the answer.
  bool amend(Job& job);

  // From now on keeps the process's live overrides in step with Redis. One worker does that.
  void follow_overrides();

  // Changes live overrides, for the worker that follows them. Calls back once, perhaps at once.
  void write(std::vector<store::Change> changes,
             const std::function<void(const std::optional<Error>&)>& on_written);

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
  Meter* meter_;
  std::uint32_t untimed_ = 0;
  std::chrono::nanoseconds last_timed_{};
};

}  // namespace penstock::engine
