#pragma once

#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <mutex>

#include "store/memory/table.hpp"

namespace penstock::store::memory {

// The keys whose hashes fall in one range: a fair sample of the whole store.
struct alignas(64) Shard {
  // Where a table's slots lay when it was last used. It is read without the lock, to prefetch.
  struct Hint {
    std::atomic<std::uintptr_t> slots = 0;
    std::atomic<std::size_t> homes = 0;
  };

  static constexpr std::size_t hint_count = 4;

  std::mutex mutex;
  std::uint64_t last_policy = 0;  // Beside the mutex, so that a run of one policy costs no look-up.
  Table* last_table = nullptr;
  alignas(64) std::array<Hint, hint_count> hints;  // Kept off the mutex's contended cache line.
  boost::unordered_flat_map<std::uint64_t, std::unique_ptr<Table>> tables;  // By stable_hash(policy).

  Table& table(std::uint64_t policy, Budget& budget) {
    if (last_table == nullptr || last_policy != policy) {
      std::unique_ptr<Table>& found = tables[policy];
      if (!found) {
        found = std::make_unique<Table>(&budget.account(policy));
      }
      last_policy = policy;
      last_table = found.get();
    }
    return *last_table;
  }

  // Needs no lock.
  void prefetch(std::uint64_t policy, const Hash128& key) const {
    const Hint& hint = hints[policy % hint_count];
    prefetch_from(hint.slots.load(std::memory_order_relaxed) +
                  home_of(key.low, hint.homes.load(std::memory_order_relaxed)) * sizeof(Entry));
    __builtin_prefetch(&mutex, 1);
  }

  // Requires the lock. Prefetches if the hint was wrong.
  void update_hint(std::uint64_t policy, const Table& used, const Hash128& key) {
    Hint& hint = hints[policy % hint_count];
    if (const auto slots = reinterpret_cast<std::uintptr_t>(used.slots().data());
        hint.slots.load(std::memory_order_relaxed) != slots ||
        hint.homes.load(std::memory_order_relaxed) != used.homes()) {
      hint.slots.store(slots, std::memory_order_relaxed);
      hint.homes.store(used.homes(), std::memory_order_relaxed);
      prefetch(policy, key);
    }
  }
};

}  // namespace penstock::store::memory
