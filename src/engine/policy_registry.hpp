#pragma once

#include <memory>
#include <mutex>

#include "policy/policy.hpp"

namespace penstock::engine {

// The policy set in force, and the live overrides that are read against it. Thread-safe.
class PolicyRegistry {
 public:
  explicit PolicyRegistry(std::shared_ptr<const policy::PolicySet> policies)
      : policies_(std::move(policies)) {}

  [[nodiscard]] std::shared_ptr<const policy::PolicySet> policies() const;

  // The new set must share the old one's live table, whose overrides are then read again.
  void replace(std::shared_ptr<const policy::PolicySet> policies);

  // An override of an unknown limit is kept, inactive until a reload adds the limit.
  void apply(const store::Change& change);

  void drop_ended(Instant now) const;

  [[nodiscard]] store::Replica replica();
  [[nodiscard]] std::vector<store::Change> contents() const;

 private:
  // Requires the lock.
  std::shared_ptr<const policy::LimitValues> values_of(const policy::LiveOverride& entry);

  mutable std::mutex mutex_;
  std::shared_ptr<const policy::PolicySet> policies_;
  StringMap<std::shared_ptr<const policy::LimitValues>> limit_values_;  // Most overrides share their numbers.
};

}  // namespace penstock::engine
