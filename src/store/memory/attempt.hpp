#pragma once

#include <boost/container/static_vector.hpp>

#include "store/memory/memory_store.hpp"
#include "store/memory/shard.hpp"

namespace penstock::store::memory {

template <typename Change>
void MemoryStore::change_table(Table& table, Change change) {
  const std::size_t before = table.pinned_size();
  change();
  if (table.pinned_size() != before) {
    pinned_size_.fetch_add(table.pinned_size() - before, std::memory_order_relaxed);
  }
}

// Runs one transaction on the memory store. If its new keys find no room, it makes some and tries again.
class MemoryStore::Attempt {
 public:
  // `first_hash` is the hash of the first key, if that has been prefetched.
  Attempt(MemoryStore& store, const Transaction& transaction, Outcome& outcome,
          std::optional<Hash128> first_hash);

  void run();

  // A policy has one table for its rate counters, and another for its holds and blocks, which is always
  // pinned.
  static std::uint64_t table_id(const LimitRequest& limit, KeyKind kind);

 private:
  template <typename T>
  using PerKey = boost::container::static_vector<T, max_keys>;

  // One key of the transaction, and where it lies.
  struct KeyLocation {
    std::size_t limit;
    KeyKind kind;
    Hash128 hash;
    std::uint64_t table_id;
    Shard* shard;
    Table* table = nullptr;  // Null if an operation other than a Charge finds no table.
    Entry* entry = nullptr;
    bool writes = false;   // The operation writes this key, and may need room for it.
    bool skipped = false;  // An optional key that found no room.
  };

  // Each returns false, having changed nothing, if new keys need more room.
  bool try_once();
  bool charge();
  bool settle();
  bool reserve_room();

  void read(const KeyLocation& location);
  void write_charge(KeyLocation& location);
  void add_to_counter(KeyLocation& location, const algorithms::State& before, std::int64_t cost);
  void give_back(KeyLocation& location, std::int64_t amount, Instant charged_at);
  void credit(KeyLocation& location);
  void remove(const KeyLocation& location);

  // Calls `write` with the key's entry, which is inserted if need be.
  template <typename Write>
  void update(KeyLocation& location, Write write);

  // When the hold was opened, if the record that covers this key says that it still is.
  [[nodiscard]] std::optional<Instant> opened_at(const KeyLocation& location) const;
  [[nodiscard]] algorithms::HoldSet::Key hold_key(const KeyLocation& location, Instant opened) const;
  [[nodiscard]] algorithms::State counter_state(const KeyLocation& location) const;
  [[nodiscard]] const LimitRequest& limit_of(const KeyLocation& location) const {
    return transaction_.limits[location.limit];
  }

  // Gives up on the shadow limits and the blocks that would start. Returns whether there were any.
  bool skip_optional_keys();

  MemoryStore& store_;
  const Transaction& transaction_;
  Outcome& outcome_;
  Instant now_;
  PerKey<KeyLocation> locations_;
  PerKey<std::uint64_t> pinned_wanting_room_;
  bool pinned_full_ = false;
  std::size_t spare_room_ = 0;  // Keys that are counted against the cap, but that no entry holds.
};

}  // namespace penstock::store::memory
