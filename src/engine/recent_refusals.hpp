#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "base/sketch.hpp"
#include "engine/verdict.hpp"

namespace penstock::engine {

// How often one limit has refused one subject lately, and the facts of the last time.
struct RecentRefusal {
  std::string policy{};
  std::string limit{};
  std::string subject{};
  bool shadow = false;  // The limit would have refused, but the check went on.
  std::int64_t count = 0;
  Instant last{};

  Reason reason = Reason::limited;
  std::string rate{};
  std::int64_t capacity = 0;
  std::optional<std::int64_t> used{};  // Empty if the store failed.
  std::int64_t cost = 0;
  std::string unit{};
  std::optional<Micros> retry_after{};
  bool degraded = false;
  // Its attributes are all that is known of the request, with the subjects', sorted by name. They are empty
  // for a limit that is not the policy file's, and `global` if there are none.
  store::Provenance provenance{};
};

// Says whether a refusal is wanted. The parts of `attributes` may repeat, come in any order, and have line
// feeds between.
using RefusalFilter = std::function<bool(std::string_view attributes, std::string_view subject)>;

// One thread's refusals of the last minutes, in bounded memory. That thread adds, and any may read.
class RecentRefusals {
 public:
  // A refusal is kept for one to two periods.
  static constexpr Micros period = std::chrono::minutes{5};

  // Notes the limit that refused a check, and one limit of each shadow policy that would have. In the steady
  // state it allocates nothing.
  void add(const store::Transaction& transaction, const store::Outcome& outcome, const Verdict& verdict,
           Instant now);

  // Appends the `most` that came most often and the `most` latest, of each period and of real and shadow
  // refusals. So a subject may come twice; see merge_refusals().
  void list(Instant now, std::size_t most, const RefusalFilter& filter,
            std::vector<RecentRefusal>& out) const;

 private:
  static constexpr std::size_t capacity = 256;

  // The rule is turned into text only when it is listed.
  struct Facts {
    RecentRefusal refusal;
    algorithms::Rule rule;
  };

  // The refusals of one period. A key is the policy, a line feed, the limit, a line feed and the subject.
  struct Table {
    std::int64_t period_number = 0;
    TopKSketch sketch{capacity};
    std::vector<Facts> facts;  // By the place of the sketch's item.
  };

  // Requires the lock. Fills in what every kind of refusal has.
  RecentRefusal& note(const store::Transaction& transaction, const store::Outcome& outcome, std::size_t index,
                      Instant now);

  mutable std::mutex mutex_;
  std::array<Table, 4> tables_;  // Two periods of real refusals, and then two of shadow ones.
  std::string key_;
};

// Adds up the entries of one limit and subject, with the facts of the latest. The most refused come first.
std::vector<RecentRefusal> merge_refusals(std::vector<RecentRefusal> refusals);

}  // namespace penstock::engine
