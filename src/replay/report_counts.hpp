#pragma once

#include <boost/json/object.hpp>
#include <map>

#include "engine/worker.hpp"
#include "replay/refused_subjects.hpp"

namespace penstock::replay {

// Allowed and refused requests over time, in steps that grow with the span.
class Timeline {
 public:
  void add(Instant time, bool allowed);
  [[nodiscard]] boost::json::object describe() const;

 private:
  using Counts = std::array<std::int64_t, 2>;

  std::int64_t step_us_ = 1'000'000;
  std::map<std::int64_t, Counts> steps_;  // By when each starts.
  std::pair<const std::int64_t, Counts>* last_ = nullptr;
};

// Counts one policy file's decisions on a log.
class ReportCounts {
 public:
  explicit ReportCounts(const policy::PolicySet& set);

  void add(const engine::Job& job, const policy::Route* route);

  // Adds `policies`, `limits`, `routes`, `subjects`, `shadow_subjects` and `timeline`.
  void describe(boost::json::object& report, std::size_t most_subjects) const;

  // Adds a note if whole-second timestamps could have changed the result.
  void add_precision_warning(std::vector<std::string>& notes) const;

  std::int64_t allowed = 0;
  std::int64_t refused = 0;

 private:
  struct Counts {
    std::int64_t checks = 0;
    std::int64_t refused = 0;
  };

  struct LimitCounts {
    Counts counts;
    Counts* policy;
    bool needs_fractions = false;  // The window is too short for times in whole seconds.
  };

  void add_refusals(const engine::Job& job);
  LimitCounts& counts_of(const store::LimitRequest& limit);

  const policy::PolicySet& set_;
  std::vector<Counts> policies_;
  // Inline limits are counted together, as one limit of one policy.
  Counts inline_policy_;
  LimitCounts inline_limits_{.counts = {}, .policy = &inline_policy_};
  boost::unordered_flat_map<const char*, LimitCounts> limits_;  // By the name's address.
  std::vector<Counts> routes_;                                  // The last is for no route.
  RefusedSubjects subjects_;
  RefusedSubjects shadow_subjects_;
  Timeline timeline_;
  std::int64_t close_calls_ = 0;
};

// How two policy files differ on a log.
class Difference {
 public:
  // `old` is null if the old file could not decide the record.
  void add(const engine::Job& job, const engine::Job* old);
  [[nodiscard]] boost::json::object describe(std::size_t most_subjects) const;

 private:
  std::int64_t allowed_ = 0;  // These three are the old file's.
  std::int64_t refused_ = 0;
  std::int64_t undecided_ = 0;
  std::int64_t newly_refused_ = 0;
  std::int64_t freed_ = 0;
  RefusedSubjects newly_refused_subjects_;
  RefusedSubjects freed_subjects_;
};

}  // namespace penstock::replay
