#pragma once

#include <functional>
#include <mutex>
#include <span>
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
  store::NumbersSource source = store::NumbersSource::base;
  std::string when{};        // The conditions of the override that chose the numbers.
  std::string blocked_on{};  // The subject of the operator's block, if one refused.
  // All that the policies read of the request, written like a subject and sorted by name, or `global` if they
  // read nothing. Only the policy file's limits have one.
  std::optional<std::string> context{};
};

struct RefusalList {
  std::vector<RecentRefusal> refusals{};  // The most refused come first.
  bool is_complete = true;                // No refusal that was asked for has been dropped or left out.
};

// Says whether a refusal by a limit of the policy file is wanted. The parts of `context` may repeat, come in
// any order, and have line feeds between.
using RefusalFilter = std::function<bool(std::string_view context, std::string_view subject)>;

// One thread's refusals of the last minutes, in bounded memory. That thread adds, and any may read.
class RecentRefusals {
 public:
  // A refusal is kept for one to two periods.
  static constexpr Micros period = std::chrono::minutes{5};

  // Notes the limit that refused a check, and one limit of each shadow policy that would have. In the steady
  // state it allocates nothing.
  void add(const store::Transaction& transaction, const store::Outcome& outcome, const Verdict& verdict,
           Instant now);

  // Adds up the threads' counts, and returns the `most` that came most often and the `most` latest, of real
  // and of shadow refusals. An empty filter takes all.
  static RefusalList gather(std::span<const RecentRefusals* const> threads, Instant now, std::size_t most,
                            const RefusalFilter& filter);

 private:
  static constexpr std::size_t capacity = 256;

  // The rule and the attributes get their final form only when they are listed.
  struct Facts {
    RecentRefusal refusal;
    algorithms::Rule rule;
    std::string attribute_lines;  // Empty unless the limit is the policy file's.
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

  // Takes the lock, and calls `visit(item, facts)` for each recent entry. Returns false if some were dropped.
  template <typename Visit>
  bool for_each(Instant now, Visit visit) const;

  mutable std::mutex mutex_;
  std::array<Table, 4> tables_;  // Two periods of real refusals, and then two of shadow ones.
  std::string key_;
};

// Adds up the entries of one limit and subject, with the facts of the latest. The most refused come first.
std::vector<RecentRefusal> merge_refusals(std::vector<RecentRefusal> refusals);

}  // namespace penstock::engine
