#pragma once

#include <boost/unordered/unordered_flat_set.hpp>
#include <deque>
#include <span>

#include "store/memory/entry.hpp"

namespace penstock::store::memory {

// One policy's entries in one shard. The entries lie densely, behind an index of positions, so that
// memory follows their number and a sweep is a plain walk. Not thread-safe.
class Table {
 public:
  Table() = default;
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  // Pointers last until the next removal.
  [[nodiscard]] Entry* find(const Hash128& key);
  Entry& insert(const Hash128& key);

  // Returns whether it was there.
  bool erase(const Hash128& key);

  // Call after writing to an entry.
  void note_expiry(const Entry& entry);

  // Looks at up to `budget` entries, carrying on from the last call, and removes those that expired
  // by `now`. Returns how many it removed.
  std::size_t expire(Instant now, std::size_t budget);

  // Removes a few of the entries that have used least of their limit, but none of `spared`. Returns
  // how many it removed.
  std::size_t evict(Instant now, std::span<const Hash128> spared);

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] const std::deque<Entry>& entries() const { return entries_; }

  // A pinned table's live entries are never evicted.
  [[nodiscard]] bool pinned() const { return pinned_; }
  void set_pinned(bool pinned) { pinned_ = pinned; }

 private:
  // Hashes and compares a position as the key of the entry there.
  struct ByKey {
    using is_transparent = void;
    using is_avalanching = void;

    const std::deque<Entry>* entries;

    [[nodiscard]] const Hash128& key(std::uint32_t position) const { return (*entries)[position].key; }
    static Hash128 key(const Hash128& itself) { return itself; }

    std::size_t operator()(const auto& a) const { return key(a).low; }
    bool operator()(const auto& a, const auto& b) const { return key(a) == key(b); }
  };

  void remove(std::uint32_t position);

  std::deque<Entry> entries_;
  boost::unordered_flat_set<std::uint32_t, ByKey, ByKey> index_{0, ByKey{&entries_}, ByKey{&entries_}};
  std::uint32_t cursor_ = 0;
  std::uint32_t evictions_ = 0;
  Instant earliest_ = Instant::max();          // No entry expires before this.
  Instant earliest_in_pass_ = Instant::max();  // The same, for the entries before the cursor.
  bool pinned_ = false;
};

}  // namespace penstock::store::memory
