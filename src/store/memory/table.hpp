#pragma once

#include <boost/core/noncopyable.hpp>
#include <span>
#include <vector>

#include "store/memory/budget.hpp"
#include "store/memory/entry.hpp"

namespace penstock::store::memory {

// A key's home is its position if nothing collides.
inline std::size_t home_of(std::uint64_t key_low, std::size_t homes) {
  __extension__ using Product = unsigned __int128;
  return static_cast<std::size_t>(Product{key_low} * homes >> 64);
}

// Starts to load the few entries from a home on, among which its keys most likely lie. The address may
// be stale, since nothing is read from it.
inline void prefetch_from(std::uintptr_t home) {
  constexpr std::uintptr_t line = 64;
  for (std::uintptr_t offset = 0; offset < 4 * line; offset += line) {
    __builtin_prefetch(reinterpret_cast<const void*>(home + offset), 1);  // NOLINT(performance-no-int-to-ptr)
  }
}

// Gives a large array pages of its own, so that the room which a table leaves behind as it grows goes back to
// the system.
template <typename T>
struct PageAllocator {
  using value_type = T;
  static T* allocate(std::size_t count);
  static void deallocate(T* items, std::size_t count);
  bool operator==(const PageAllocator&) const = default;
};

// One policy's entries in one shard, in a linear-probing hash table ordered by key. A look-up costs one cache
// miss, growth is one pass, and a key is a stable cursor for a walk. Not thread-safe.
class Table : boost::noncopyable {
 public:
  // What a key takes in a table that has just grown.
  static constexpr std::int64_t key_bytes = 72;

  explicit Table(Budget::Account* account = nullptr);
  ~Table();

  // Pointers last until the next insertion or removal.
  [[nodiscard]] Entry* find(const Hash128& key);
  Entry& insert(const Hash128& key);  // Requires that it is absent.

  // Returns whether it was there.
  bool erase(const Hash128& key);

  // Announces a key, so that the next insertion reserves room for all of them. Otherwise sorted keys would
  // cluster as the table grew.
  void expect_one() { ++expected_; }

  // Calls `write` to change an entry of this table.
  template <typename Write>
  void change(Entry& entry, Write write) {
    heap_bytes_ -= entry.heap_bytes();
    write(entry);
    heap_bytes_ += entry.heap_bytes();
    note_expiry(entry);
  }

  // Looks at up to `budget` entries, carrying on from the last call, and removes those that expired
  // by `now`. Returns how many it removed.
  std::size_t expire(Instant now, std::size_t budget);

  // Removes up to `most` of the entries that have used least of their limit, but none of `spared`. Returns
  // how many it removed.
  std::size_t evict(Instant now, std::span<const Hash128> spared, std::size_t most);

  [[nodiscard]] Budget::Account& account() const { return *account_; }
  [[nodiscard]] Usage usage() const { return usage_of(size_); }
  [[nodiscard]] Usage pinned_usage() const { return pinned_ ? usage_of(size_ - shadow_size_) : Usage{}; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t homes() const { return homes_; }

  // Both include empty slots. slots_from() starts at the first key whose low half is at least `key_low`.
  [[nodiscard]] std::span<const Entry> slots() const { return slots_; }
  [[nodiscard]] std::span<const Entry> slots_from(std::uint64_t key_low) const {
    return slots().subspan(seek(key_low));
  }

  // A pinned table's live entries are never evicted, except those of shadow limits.
  [[nodiscard]] bool pinned() const { return pinned_; }
  void set_pinned(bool pinned) { pinned_ = pinned; }

  void mark_shadow(Entry& entry, bool shadow) {
    if (entry.is_shadow() != shadow) {
      entry.set_shadow(shadow);
      shadow_size_ = shadow ? shadow_size_ + 1 : shadow_size_ - 1;
    }
  }

 private:
  [[nodiscard]] std::size_t seek(std::uint64_t key_low) const;
  [[nodiscard]] Usage usage_of(std::size_t entries) const {
    const auto keys = static_cast<std::int64_t>(entries);
    return {.keys = keys, .bytes = keys * key_bytes + heap_bytes_};
  }
  void note_expiry(const Entry& entry) {
    if (entry.expires_at() < earliest_in_pass_) {
      earliest_in_pass_ = entry.expires_at();
      earliest_ = std::min(earliest_, earliest_in_pass_);
    }
  }
  void remove(std::size_t position);
  void rebuild(std::size_t homes);

  std::vector<Entry, PageAllocator<Entry>> slots_;  // The last is always empty.
  std::size_t homes_ = 0;
  Instant earliest_ = Instant::max();          // No entry expires before this.
  Instant earliest_in_pass_ = Instant::max();  // The same, for the entries before the cursor.
  bool pinned_ = false;
  std::size_t size_ = 0;
  std::size_t shadow_size_ = 0;
  std::int64_t heap_bytes_ = 0;
  Budget::Account* account_;
  std::size_t expected_ = 0;
  std::uint64_t cursor_ = 0;  // The low half of a key.
  std::uint32_t evictions_ = 0;
};

}  // namespace penstock::store::memory
