#include "store/memory/memory_store.hpp"

#include <algorithm>
#include <bit>

#include "base/machine.hpp"
#include "store/memory/attempt.hpp"

namespace penstock::store::memory {
namespace {

constexpr Micros no_room_memory = std::chrono::seconds{5};

constexpr std::size_t max_shards = 4096;
// At the cap, a shard is big enough to be a fair sample, and small enough to rehash quickly.
constexpr std::size_t least_keys_per_shard = 8192;

// Entries looked at for expiry: by one sweep, in one table before an eviction, and where nothing may be
// evicted.
constexpr std::size_t expiry_per_sweep = 2048;
constexpr std::size_t expiry_before_eviction = 2048;
constexpr std::size_t expiry_without_eviction = 256;
constexpr std::size_t least_shards_per_sweep = 4;
constexpr std::size_t sweeps_per_round = 32;
constexpr std::size_t entries_per_slice = 1024;

// One eviction frees a 128th of the cap and at most 128 keys, so that many new keys share the cost of its
// sample.
constexpr std::size_t evicted_at_once = 128;

Options with_default_memory(Options options) {
  options.max_memory =
      options.max_memory > 0 ? options.max_memory : static_cast<std::int64_t>(usable_memory() / 2);
  return options;
}

// Visits one slice's live entries. Returns the key to resume from, if any.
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
    : options_(with_default_memory(std::move(options))),
      budget_({.keys = static_cast<std::int64_t>(options_.max_keys), .bytes = options_.max_memory}),
      shards_(
          std::bit_floor(std::clamp<std::size_t>(options_.max_keys / least_keys_per_shard, 1, max_shards))) {}

MemoryStore::~MemoryStore() = default;

void MemoryStore::submit(Completion completion) {
  Attempt(*this, completion.transaction(), completion.outcome(), completion.take_prefetched()).run();
  completion.complete();
}

std::optional<Hash128> MemoryStore::prefetch(const Transaction& transaction) {
  if (transaction.limits.empty() || !transaction.uses(0, KeyKind::counter)) {
    return std::nullopt;
  }
  const Hash128 hash = hasher_(transaction.limits[0].key.text());
  shards_[shard_index(hash)].prefetch(Attempt::table_id(transaction.limits[0], KeyKind::counter), hash);
  return hash;
}

bool MemoryStore::lacks_room() const { return last_without_room_.load() > Monotonic::now() - no_room_memory; }

void MemoryStore::note_no_room() {
  const Deadline now = Monotonic::now();
  if (last_without_room_.exchange(now) < now - no_room_memory) {
    log::error(
        "the memory store has no room, since it never drops holds, blocks or a deny policy's keys; new "
        "subjects follow on_store_error until some expire or store.max_keys or store.max_memory is raised");
  }
}

std::size_t MemoryStore::shard_index(const Hash128& key) const { return key.high & (shards_.size() - 1); }

std::size_t MemoryStore::expire(Table& table, Instant time, std::size_t budget) {
  std::size_t removed = 0;
  change_table(table, [&] { removed = table.expire(time, budget); });
  return removed;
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

std::size_t MemoryStore::make_room(std::optional<Instant> given_time, std::span<const Hash128> keys,
                                   const Budget::Account& asking, Victims victims) {
  const Budget::Account* const victim =
      victims == Victims::none ? nullptr : budget_.choose_victim(asking, victims == Victims::any);
  const std::size_t batch = std::clamp<std::size_t>(options_.max_keys / evicted_at_once, 1, evicted_at_once);
  const std::size_t first = next_thinned_.fetch_add(1, std::memory_order_relaxed);
  for (std::size_t tried = 0; tried < (victim != nullptr ? shards_.size() : 0) + 2; ++tried) {
    Shard& shard = shards_[(first + tried) % shards_.size()];
    const std::scoped_lock lock(shard.mutex);
    const Instant time = given_time ? *given_time : now();
    std::size_t freed = 0;
    for (const auto& [policy, table] : shard.tables) {
      freed += expire(*table, time, victim != nullptr ? expiry_before_eviction : expiry_without_eviction);
    }
    // With only a few expired keys, the very next new key would pay for another search.
    if (victim != nullptr && freed <= batch / 8) {
      Table& table = shard.table(victim->id, budget_);
      change_table(table, [&] {
        const std::size_t evicted = table.evict(time, keys, batch);
        evictions_.fetch_add(evicted, std::memory_order_relaxed);
        freed += evicted;
      });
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
        next = visit_slice(
            table->slots_from(*next), now(),
            [&, owner = Owner{.policy = policy, .pinned = table->pinned()}](const Entry& entry) {
              visit({.policy = owner.policy, .pinned = owner.pinned && !entry.is_shadow()}, entry);
            });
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
  Table& table = shards_[shard_index(key)].table(owner.policy, budget_);
  table.expect_one();
  change_table(table, [&] { table.set_pinned(table.pinned() || owner.pinned); });
}

void MemoryStore::adopt(const Owner& owner, Entry entry) {
  if (entry.expires_at() <= now()) {
    entry.release();
    return;
  }
  Table& table = shards_[shard_index(entry.key())].table(owner.policy, budget_);
  change_table(table, [&] {
    if (!table.erase(entry.key())) {
      size_.fetch_add(1, std::memory_order_relaxed);
    }
    Entry& place = table.insert(entry.key());
    table.change(place, [&](Entry& added) { added = entry; });
    table.mark_shadow(place, table.pinned() && !owner.pinned);
  });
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
