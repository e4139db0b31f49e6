#pragma once

#include <array>
#include <mutex>

#include "base/alarm.hpp"
#include "store/outcome.hpp"

namespace penstock::store {

// The refusals that the shared store gave to any thread, and whose waits have not ended. Other charges can
// only prolong a refusal, so each is still true while the store is down. The table is a set-associative
// cache, and a full set forgets the refusal that it saw longest ago. Thread-safe.
class StandingRefusals {
 public:
  static constexpr std::size_t set_count = 8192;
  static constexpr std::size_t set_size = 16;

  // `forgotten` is raised for each refusal that has to give way.
  explicit StandingRefusals(Alarm& forgotten) : forgotten_(forgotten) {}

  // Remembers the refusals in the store's answer, and forgets those that the answer has disproved or undone.
  void learn(const Transaction& transaction, const Outcome& outcome, Deadline now);

  // If the limit is known to refuse this check, fills in `result` as the store would have, and returns true.
  bool recall(const Transaction& transaction, const LimitRequest& limit, LimitResult& result, Deadline now);

 private:
  struct Refusal {
    Hash128 limit;  // It stands for the limit and the subject, whatever the window.
    algorithms::Rule rule;
    std::int64_t cost;        // It holds for this cost or more. A ban has 0, and holds for any cost and rule.
    algorithms::State state;  // A counter's state, or a BlockState.
    Deadline seen;
    Deadline until;

    [[nodiscard]] bool is_ban() const { return cost == 0; }
  };

  void remember(std::vector<Refusal>& set, const Refusal& refusal);

  Alarm& forgotten_;
  KeyedHasher hasher_;
  std::atomic<Deadline> last_end_{};  // No refusal stands after this, so most checks need no look-up.
  std::array<std::mutex, 64> locks_;
  std::vector<std::vector<Refusal>> sets_{set_count};
};

}  // namespace penstock::store
