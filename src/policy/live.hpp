#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <shared_mutex>
#include <span>

#include "policy/limit_values.hpp"
#include "store/changes.hpp"

namespace penstock::policy {

struct PolicySet;

inline constexpr std::size_t max_live_overrides = 1'000'000;

// What an operator has set while the server runs: other numbers for one limit, or a block on a policy.
struct LiveOverride {
  std::string policy;
  std::string limit{};    // Empty for a block.
  std::string subject{};  // `name=value,...` in the order of the names, or `global`.
  std::string numbers{};  // As the policy file would give them.
  std::string note{};
  std::optional<Instant> until{};
  // This is null for a block, and while the policy file has no such limit.
  std::shared_ptr<const LimitValues> limit_values{};

  [[nodiscard]] std::string id() const { return policy + '/' + limit + '/' + subject; }
  [[nodiscard]] bool stands_at(Instant now) const { return !until || now < *until; }

  // These convert to and from the stored form, which docs/formats.md describes.
  [[nodiscard]] store::Change to_change() const;
  static std::optional<LiveOverride> from_change(const store::Change& change);
};

// Appends the subject of a live override on the sorted attribute `names`. Returns false if one is absent.
bool append_live_subject(std::string& out, const PolicySet& set, std::span<const std::string> names,
                         const AttributeValues& attribute_values);

// This process's live overrides. Thread-safe. Finding one takes a look-up for each set of attribute
// names in use, however many there are.
class LiveTable {
 public:
  using Entry = std::shared_ptr<const LiveOverride>;

  void put(Entry entry);
  void erase(const std::string& id);

  // Replaces `old` with `entry`, unless something else has replaced it already. A null `entry` erases.
  void replace(const Entry& old, Entry entry);

  [[nodiscard]] std::size_t size() const { return size_.load(std::memory_order_relaxed); }
  [[nodiscard]] Entry get(std::string_view id) const;
  [[nodiscard]] std::vector<Entry> all() const;

  // Returns the match that names most attributes of `per`, then most overall. `id` is scratch space.
  [[nodiscard]] Entry find(const PolicySet& set, std::string_view policy, std::string_view limit,
                           const AttributeValues& attribute_values, Instant now, std::string& id,
                           std::span<const AttributeId> per = {}) const;

 private:
  struct Names {
    std::vector<std::string> names;
    std::size_t entries = 0;
  };

  void set(const std::string& id, Entry entry);

  mutable std::shared_mutex mutex_;
  StringMap<Entry> entries_;
  StringMap<std::vector<Names>> names_;  // By `<policy>/<limit>/`, longest first.
  std::atomic<std::size_t> size_ = 0;
};

}  // namespace penstock::policy
