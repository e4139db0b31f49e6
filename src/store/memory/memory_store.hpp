#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "algorithms/log_entries.hpp"
#include "base/alarm.hpp"
#include "store/memory/budget.hpp"
#include "store/store.hpp"

namespace penstock::store::memory {

class Entry;
struct Shard;
class Table;

// The policy that an entry belongs to.
struct Owner {
  std::uint64_t policy = 0;  // stable_hash of its name.
  bool pinned = false;
};

inline constexpr std::size_t default_max_keys = 1'000'000;

struct Options {
  std::size_t max_keys = default_max_keys;
  std::int64_t max_memory = 0;  // In bytes. 0: half of what the process may use.
  std::size_t max_log_entries = algorithms::default_max_log_entries;
  // How long an expired key is kept below the cap, for a clock that steps back as a replayed log's does.
  Micros linger{};
  Clock clock{};  // Default: the system's.
};

// Limits counted in this process. Thread-safe and exact: a decision holds the locks of all its keys.
class MemoryStore final : public Store {
 public:
  explicit MemoryStore(Options options);
  ~MemoryStore() override;

  // Always answers before it returns. It fails only for the limits whose new keys find no room.
  void submit(Completion completion) override;

  // Overlaps the cache misses of several transactions.
  std::optional<Hash128> prefetch(const Transaction& transaction) override;

  // Whether a transaction has failed for lack of room in the last few seconds.
  [[nodiscard]] bool lacks_room() const;

  // Drops a bounded slice of the expired keys. New keys do some of this too, so calling it only
  // returns memory sooner.
  void sweep();

  // Visits every live entry, a slice at a time under that slice's lock. After each
  // slice it calls `between` with no lock held, and gives up if that returns false.
  bool walk(const std::function<void(const Owner&, const Entry&)>& visit,
            const std::function<bool()>& between);

  // To restore what walk() saw, before any decision: expect() each key, adopt_seed(), then adopt() each
  // entry. adopt() ignores the cap, and takes ownership.
  void expect(const Owner& owner, const Hash128& key);
  [[nodiscard]] const KeyedHasher::Seed& seed() const { return hasher_.seed(); }
  void adopt_seed(const KeyedHasher::Seed& seed) { hasher_ = KeyedHasher(seed); }
  void adopt(const Owner& owner, Entry entry);

  [[nodiscard]] std::size_t size() const { return size_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t evictions() const { return evictions_.load(std::memory_order_relaxed); }

  [[nodiscard]] std::int64_t max_memory() const { return options_.max_memory; }
  [[nodiscard]] Budget& budget() { return budget_; }
  [[nodiscard]] const Budget& budget() const { return budget_; }

  Alarm skipped_blocks{
      "memory_skipped_blocks", Alarm::Severity::degraded,
      "a block did not start, since the memory store has no room; raise store.max_keys or store.max_memory"};
  Alarm unrecorded_holds{
      "memory_unrecorded_holds", Alarm::Severity::degraded,
      "a hold was charged its estimate but cannot be settled, since the memory store has no "
      "room; raise store.max_keys or store.max_memory"};
  Alarm merged_log_entries{"memory_merged_log_entries", Alarm::Severity::warning,
                           "a sliding log had no room to grow, so a charge joined its newest entry and "
                           "counts for longer; raise store.max_memory"};

 private:
  class Attempt;

  // Whose live keys may be evicted for an account that needs room.
  enum class Victims : std::uint8_t { none, others, any };

  [[nodiscard]] Instant now() const { return options_.clock ? options_.clock() : system_now(); }
  [[nodiscard]] std::size_t shard_index(const Hash128& key) const;

  // Calls `change`, and keeps the budget right. It needs the table's lock.
  template <typename Change>
  void change_table(Table& table, Change change);
  std::size_t expire(Table& table, Instant time, std::size_t budget);

  void note_no_room();

  // Counts `keys` against the cap, if they fit.
  bool reserve(std::size_t keys);

  // Removes entries for the sake of a transaction on `keys`, and returns how many. They stay counted against
  // the cap, so that no other thread takes their places. Call it with no lock held.
  std::size_t make_room(std::optional<Instant> given_time, std::span<const Hash128> keys,
                        const Budget::Account& asking, Victims victims);

  Options options_;
  KeyedHasher hasher_;
  Budget budget_;
  std::vector<Shard> shards_;
  alignas(64) std::atomic<std::size_t> size_ = 0;
  std::atomic<std::uint64_t> evictions_ = 0;
  std::atomic<std::size_t> next_swept_ = 0;
  std::atomic<std::size_t> next_thinned_ = 0;
  std::atomic<Deadline> last_without_room_{Deadline::min()};
};

}  // namespace penstock::store::memory
