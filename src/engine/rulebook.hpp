#pragma once

#include <memory>
#include <mutex>

#include "policy/policy.hpp"

namespace penstock::engine {

// The policy set in force, and the live overrides that are read against it. Thread-safe.
class Rulebook {
 public:
  explicit Rulebook(std::shared_ptr<const policy::PolicySet> policies) : policies_(std::move(policies)) {}

  [[nodiscard]] std::shared_ptr<const policy::PolicySet> policies() const;

  // The new set must share the old one's live table, whose overrides are then read again.
  void replace(std::shared_ptr<const policy::PolicySet> policies);

  // An override that the policy file has no limit for is kept, and does nothing until it has.
  void apply(const store::Change& change);

  void drop_ended(Instant now) const;

  [[nodiscard]] store::Replica replica();
  [[nodiscard]] std::vector<store::Change> contents() const;

 private:
  // Requires the lock.
  std::shared_ptr<const policy::Tier> tier_of(const policy::LiveOverride& entry);

  mutable std::mutex mutex_;
  std::shared_ptr<const policy::PolicySet> policies_;
  StringMap<std::shared_ptr<const policy::Tier>> tiers_;  // Most overrides share their numbers.
};

}  // namespace penstock::engine
