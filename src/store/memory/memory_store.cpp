#include "store/memory/memory_store.hpp"

#include <algorithm>
#include <bit>

#include "store/memory/decision.hpp"

namespace penstock::store::memory {
namespace {

constexpr std::size_t max_shards = 4096;
// At the cap, a shard holds enough keys to stand for the whole store, and few enough to be moved in a moment.
constexpr std::size_t least_keys_per_shard = 8192;

// Entries looked at for expiry: by one sweep, and in one table at the cap.
constexpr std::size_t expiry_per_sweep = 2048;
constexpr std::size_t expiry_at_cap = 8192;
constexpr std::size_t least_shards_per_sweep = 4;
constexpr std::size_t sweeps_per_round = 32;
constexpr std::size_t entries_per_slice = 1024;

// The table to evict from: the largest that is not pinned, unless a pinned one that wants room is as
// large. Then the flood is that policy's own, and must not wash out another.
Table* choose_victim(Shard& shard, std::span<const std::uint64_t> pinned_wanting_room) {
  Table* victim = nullptr;
  std::size_t most = 0;
  for (const std::uint64_t policy : pinned_wanting_room) {
    most = std::max(most, shard.table(policy).size());
  }
  for (const auto& [policy, table] : shard.tables) {
    if (!table->pinned() && table->size() > most) {
      victim = table.get();
      most = table->size();
    }
  }
  return victim;
}

// Visits the first few that are live. Returns the key to go on from, if there is more.
template <typename Visit>
std::optional<std::uint64_t> visit_slice(std::span<const Entry> slots, Instant now, Visit visit) {
  std::size_t seen = 0;
  for (const Entry& entry : slots) {
    if (!entry.is_empty() && ++seen > entries_per_slice) {
      return entry.key().low;
    }
    if (!entry.is_empty() && entry.expires_at() > now) {
      visit(entry);
    }
  }
  return std::nullopt;
}

}  // namespace

MemoryStore::MemoryStore(Options options)
    : options_(std::move(options)),
      shards_(
          std::bit_floor(std::clamp<std::size_t>(options_.max_keys / least_keys_per_shard, 1, max_shards))) {}

MemoryStore::~MemoryStore() = default;

void MemoryStore::apply(Bill& bill) { Decision(*this, bill).run(); }

void MemoryStore::foresee(Bill& bill) const {
  for (Charge& charge : bill.charges) {
    charge.hash = hasher_(bill.key(charge));
    // A policy's holds and blocks lie in a table of their own, which is never evicted from.
    charge.table = is_rate(charge.rule.algorithm) ? stable_hash(charge.policy) : ~stable_hash(charge.policy);
    shards_[shard_index(charge.hash)].prefetch(charge.table, charge.hash);
  }
  bill.foreseen = true;
}

std::size_t MemoryStore::shard_index(const Hash128& key) const { return key.high & (shards_.size() - 1); }

std::size_t MemoryStore::expire(Table& table, Instant time, std::size_t budget) {
  const std::size_t removed = table.expire(time, budget);
  if (table.pinned() && removed > 0) {
    pinned_size_.fetch_sub(removed, std::memory_order_relaxed);
  }
  return removed;
}

Entry& MemoryStore::insert(Table& table, const Hash128& key) {
  if (table.pinned()) {
    pinned_size_.fetch_add(1, std::memory_order_relaxed);
  }
  return table.insert(key);
}

void MemoryStore::pin(Table& table, bool pinned) {
  if (table.pinned() != pinned) {
    table.set_pinned(pinned);
    pinned_size_.fetch_add(pinned ? table.size() : -table.size(), std::memory_order_relaxed);
  }
}

bool MemoryStore::reserve(std::size_t keys) {
  std::size_t size = size_.load(std::memory_order_relaxed);
  while (size + keys <= options_.max_keys) {
    if (size_.compare_exchange_weak(size, size + keys, std::memory_order_relaxed)) {
      return true;
    }
  }
  return false;
}

std::size_t MemoryStore::make_room(const Bill& bill, std::span<const Hash128> keys,
                                   std::span<const std::uint64_t> pinned, bool may_evict) {
  const std::size_t first = next_thinned_.fetch_add(1, std::memory_order_relaxed);
  for (std::size_t tried = 0; tried < shards_.size(); ++tried) {
    Shard& shard = shards_[(first + tried) % shards_.size()];
    const std::scoped_lock lock(shard.mutex);
    const Instant time = bill.time ? *bill.time : now();
    std::size_t freed = 0;
    for (const auto& [policy, table] : shard.tables) {
      freed += expire(*table, time, expiry_at_cap);
    }
    if (Table* const victim = freed == 0 && may_evict ? choose_victim(shard, pinned) : nullptr) {
      freed = victim->evict(time, keys);
      evictions_.fetch_add(freed, std::memory_order_relaxed);
    }
    if (freed > 0) {
      return freed;
    }
  }
  return 0;
}

bool MemoryStore::walk(const std::function<void(const Owner&, const Entry&)>& visit,
                       const std::function<bool()>& between) {
  for (Shard& shard : shards_) {
    std::unique_lock lock(shard.mutex);
    std::vector<std::pair<std::uint64_t, const Table*>> tables;  // A table is never removed.
    for (const auto& [policy, table] : shard.tables) {
      tables.emplace_back(policy, table.get());
    }
    for (const auto& [policy, table] : tables) {
      for (std::optional<std::uint64_t> next = 0; next;) {
        next = visit_slice(table->slots_from(*next), now(),
                           [&, owner = Owner{.policy = policy, .pinned = table->pinned()}](
                               const Entry& entry) { visit(owner, entry); });
        lock.unlock();
        if (!between()) {
          return false;
        }
        lock.lock();
      }
    }
  }
  return true;
}

void MemoryStore::expect(const Owner& owner, const Hash128& key) {
  shards_[shard_index(key)].table(owner.policy).expect_one();
}

void MemoryStore::adopt(const Owner& owner, Entry entry) {
  if (entry.expires_at() <= now()) {
    entry.release();
    return;
  }
  Table& table = shards_[shard_index(entry.key())].table(owner.policy);
  Entry* place = table.find(entry.key());
  if (place == nullptr) {
    place = &insert(table, entry.key());
    size_.fetch_add(1, std::memory_order_relaxed);
  }
  std::exchange(*place, entry).release();
  table.note_expiry(*place);
  pin(table, owner.pinned);
}

void MemoryStore::sweep() {
  const std::size_t count =
      std::max(std::min(least_shards_per_sweep, shards_.size()), shards_.size() / sweeps_per_round);
  for (std::size_t i = 0; i < count; ++i) {
    Shard& shard = shards_[next_swept_.fetch_add(1, std::memory_order_relaxed) % shards_.size()];
    const std::scoped_lock lock(shard.mutex);
    const Instant time = now() - options_.linger;
    for (const auto& [policy, table] : shard.tables) {
      size_.fetch_sub(expire(*table, time, expiry_per_sweep), std::memory_order_relaxed);
    }
  }
}

}  // namespace penstock::store::memory
