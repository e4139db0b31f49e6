#include "store/memory/memory_store.hpp"

#include <algorithm>
#include <bit>
#include <boost/container/static_vector.hpp>

#include "store/memory/shard.hpp"

namespace penstock::store::memory {
namespace {

constexpr std::size_t max_shards = 256;
// At the cap, a shard holds enough keys to stand for the whole store. Few shards also stay in the cache.
constexpr std::size_t least_keys_per_shard = 16384;

// Entries looked at for expiry: with each new key, by one sweep, and in one table at the cap.
constexpr std::size_t expiry_per_insert = 4;
constexpr std::size_t expiry_per_sweep = 2048;
constexpr std::size_t expiry_at_cap = 8192;
constexpr std::size_t shards_per_sweep = 4;
constexpr std::size_t entries_per_slice = 1024;

template <typename T>
using PerCharge = boost::container::static_vector<T, max_charges>;

// Locks shards in ascending order, so that decisions cannot deadlock.
class ShardLocks {
 public:
  explicit ShardLocks(const PerCharge<Shard*>& shards) : shards_(shards) {
    if (shards_.size() > 1) {
      std::ranges::sort(shards_);
      shards_.erase(std::ranges::unique(shards_).begin(), shards_.end());
    }
    for (Shard* shard : shards_) {
      shard->mutex.lock();
    }
  }
  ShardLocks(const ShardLocks&) = delete;
  ShardLocks& operator=(const ShardLocks&) = delete;
  ~ShardLocks() {
    for (Shard* shard : shards_) {
      shard->mutex.unlock();
    }
  }

 private:
  PerCharge<Shard*> shards_;
};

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

}  // namespace

// One bill's way through the store.
class MemoryStore::Decision {
 public:
  Decision(MemoryStore& store, Bill& bill) : store_(store), bill_(bill) {
    for (Charge& charge : bill.charges) {
      charge.counted = true;
      keys_.push_back(store.hasher_(bill.key(charge)));
      shards_.push_back(&store.shards_[store.shard_index(keys_.back())]);
    }
  }

  void run() {
    while (!attempt()) {
      const std::size_t freed =
          store_.make_room(bill_, {keys_.data(), keys_.size()},
                           {pinned_wanting_room_.data(), pinned_wanting_room_.size()}, !pinned_full_);
      places_ += freed;
      if (freed == 0 && !drop_shadows()) {
        bill_.fail(Failure::unavailable);
        break;
      }
    }
    if (places_ > 0) {
      store_.size_.fetch_sub(places_, std::memory_order_relaxed);
    }
  }

 private:
  struct Place {
    Table* table;
    Entry* entry;
  };

  // Returns false, having changed nothing, if new keys need more room.
  bool attempt() {
    const ShardLocks locks(shards_);
    // Read under the locks: with an older time, a key that was just swept would look unused.
    const Instant now = bill_.time ? *bill_.time : store_.now();
    PerCharge<Place> found;
    for (std::size_t i = 0; i < keys_.size(); ++i) {
      Charge& charge = bill_.charges[i];
      Table& table = shards_[i]->table(stable_hash(charge.policy));
      Entry* const entry = table.find(keys_[i]);
      charge.seen = entry != nullptr ? entry->read(charge, now) : fresh(charge.rule, now);
      found.push_back({.table = &table, .entry = entry});
    }
    if (!bill_.judge() || bill_.dry_run) {
      return true;
    }
    if (!find_places(found)) {
      return false;
    }
    write(found, now);
    return true;
  }

  bool find_places(const PerCharge<Place>& found) {
    std::size_t wanted = 0;
    pinned_wanting_room_.clear();
    for (std::size_t i = 0; i < found.size(); ++i) {
      const Charge& charge = bill_.charges[i];
      if (charge.taken && found[i].entry == nullptr) {
        ++wanted;
        if (charge.on_store_error == FailureMode::deny) {
          pinned_wanting_room_.push_back(stable_hash(charge.policy));
        }
      }
    }
    const Options& options = store_.options_;
    pinned_full_ = !pinned_wanting_room_.empty() &&
                   store_.pinned_size_.load(std::memory_order_relaxed) + pinned_wanting_room_.size() >
                       options.max_keys - options.reserved_keys;
    if (pinned_full_ || (wanted > places_ && !store_.reserve(wanted - places_))) {
      return false;
    }
    places_ -= std::min(places_, wanted);
    return true;
  }

  void write(const PerCharge<Place>& found, Instant now) {
    for (std::size_t i = 0; i < found.size(); ++i) {
      const Charge& charge = bill_.charges[i];
      if (charge.taken) {
        Table& table = *found[i].table;
        Entry& entry = found[i].entry != nullptr ? *found[i].entry : store_.insert(table, keys_[i]);
        entry.write(charge, store_.options_.max_log_entries);
        table.note_expiry(entry);
        store_.pin(table, charge.on_store_error == FailureMode::deny);
      }
    }
    // Last, because a removal moves entries.
    for (const Place& place : found) {
      if (place.entry == nullptr) {
        places_ += store_.expire(*place.table, now - store_.options_.linger, expiry_per_insert);
      }
    }
  }

  // A shadow policy must not cost the enforced ones their decision.
  bool drop_shadows() {
    bool dropped = false;
    for (Charge& charge : bill_.charges) {
      if (charge.group != 0 && charge.counted) {
        charge.counted = false;
        dropped = true;
      }
    }
    return dropped;
  }

  MemoryStore& store_;
  Bill& bill_;
  PerCharge<Hash128> keys_;
  PerCharge<Shard*> shards_;
  PerCharge<std::uint64_t> pinned_wanting_room_;
  bool pinned_full_ = false;
  std::size_t places_ = 0;  // Counted against the cap, and held by no entry.
};

MemoryStore::MemoryStore(Options options)
    : options_(std::move(options)),
      shards_(
          std::bit_floor(std::clamp<std::size_t>(options_.max_keys / least_keys_per_shard, 1, max_shards))) {}

MemoryStore::~MemoryStore() = default;

void MemoryStore::apply(Bill& bill) { Decision(*this, bill).run(); }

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
      // From the back: a removal moves the last entry forwards, so none can slip past.
      for (std::size_t end = table->size(); end > 0; end = std::min(end, table->size())) {
        const Instant time = now();
        for (const std::size_t begin = end - std::min(end, entries_per_slice); end > begin; --end) {
          if (const Entry& entry = table->entries()[end - 1]; entry.expires_at() > time) {
            visit({.policy = policy, .pinned = table->pinned()}, entry);
          }
        }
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

void MemoryStore::adopt(const Owner& owner, Entry entry) {
  if (entry.expires_at() <= now()) {
    return;
  }
  Table& table = shards_[shard_index(entry.key)].table(owner.policy);
  Entry* place = table.find(entry.key);
  if (place == nullptr) {
    place = &insert(table, entry.key);
    size_.fetch_add(1, std::memory_order_relaxed);
  }
  *place = std::move(entry);
  table.note_expiry(*place);
  pin(table, owner.pinned);
}

void MemoryStore::sweep() {
  for (std::size_t i = 0; i < std::min(shards_per_sweep, shards_.size()); ++i) {
    Shard& shard = shards_[next_swept_.fetch_add(1, std::memory_order_relaxed) % shards_.size()];
    const std::scoped_lock lock(shard.mutex);
    const Instant time = now() - options_.linger;
    for (const auto& [policy, table] : shard.tables) {
      size_.fetch_sub(expire(*table, time, expiry_per_sweep), std::memory_order_relaxed);
    }
  }
}

}  // namespace penstock::store::memory
