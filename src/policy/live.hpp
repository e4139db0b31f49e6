#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <shared_mutex>
#include <span>

#include "policy/limit_values.hpp"
#include "store/changes.hpp"

namespace penstock::policy {

struct Policy;
struct PolicySet;

inline constexpr std::size_t max_live_overrides = 1'000'000;

// A block that names no policy has an entry for each policy of its time, and one under this name for all
// later ones.
inline constexpr std::string_view later_policies = "*";

// What an operator has set while the server runs: other numbers for one limit, or a block on a policy.
struct LiveOverride {
  std::string policy;
  std::string limit{};    // Empty for a block.
  std::string subject{};  // `name=value,...` in the order of the names, or `global`.
  std::string numbers{};  // As the policy file would give them. For `later_policies`: the policies that it
                          // leaves out, with commas between.
  std::string note{};
  std::optional<Instant> until{};
  // This is null for a block, and while the policy file has no such limit.
  std::shared_ptr<const LimitValues> limit_values{};

  [[nodiscard]] std::string id() const { return policy + '/' + limit + '/' + subject; }
  [[nodiscard]] bool stands_at(Instant now) const { return !until || now < *until; }

  // For `later_policies`: the policies that it leaves to entries of their own, and whether this is one.
  [[nodiscard]] std::vector<std::string> policies_left_out() const;
  [[nodiscard]] bool leaves_out(std::string_view policy_name) const;

  // For `later_policies`: whether it is the entry that blocks this policy.
  [[nodiscard]] bool covers(const PolicySet& set, const Policy& later) const;

  // Whether a check under these policies could meet it.
  [[nodiscard]] bool has_effect(const PolicySet& set) const;

  // These convert to and from the stored form, which docs/reference/formats.md describes.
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
  // This leaves out the entries for `later_policies`, which only extend other blocks.
  [[nodiscard]] std::size_t shown_size() const;
  // The policies that some block names, in order, without `later_policies`. They need not exist any more.
  [[nodiscard]] std::vector<std::string> policies_with_blocks() const;
  [[nodiscard]] Entry get(std::string_view id) const;
  // Returns up to `most` entries in the order of their ids, from the first after `after`.
  [[nodiscard]] std::vector<Entry> page(std::string_view after, std::size_t most) const;
  [[nodiscard]] std::vector<Entry> all() const;  // It holds the lock for a page at a time.

  // Returns the match that names most attributes of `per`, then most overall. `id` is scratch space.
  [[nodiscard]] Entry find(const PolicySet& set, std::string_view policy, std::string_view limit,
                           const AttributeValues& attribute_values, Instant now, std::string& id,
                           std::span<const AttributeId> per) const;

  // Whether some override of this limit names the attribute.
  [[nodiscard]] bool names_attribute(std::string_view policy, std::string_view limit,
                                     std::string_view attribute) const;

  // Returns the block that ends last among those that match, since all of them stand.
  [[nodiscard]] Entry find_block(const PolicySet& set, const Policy& policy,
                                 const AttributeValues& attribute_values, Instant now, std::string& id) const;

 private:
  struct Names {
    std::vector<std::string> names;
    std::size_t entries = 0;
  };

  using Index = std::unordered_map<std::string_view, const Entry*>;

  // These three require the lock.
  void set(const std::string& id, Entry entry);
  [[nodiscard]] const Entry* look_up(std::string_view id) const;
  template <typename Visit>
  void for_each_match(const PolicySet& set, std::string_view policy, std::string_view limit,
                      const AttributeValues& attribute_values, Instant now, std::string& id,
                      Visit visit) const;

  mutable std::shared_mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
  // A check finds its entries through these. There are many, so that none takes long to grow.
  std::array<Index, 256> indexes_;
  StringMap<std::vector<Names>> names_;  // By `<policy>/<limit>/`, longest first.
  std::atomic<std::size_t> size_ = 0;
  std::size_t later_blocks_ = 0;
};

}  // namespace penstock::policy
