#include "store/memory/attempt.hpp"

#include <algorithm>
#include <boost/container/small_vector.hpp>

namespace penstock::store::memory {
namespace {

using algorithms::BlockState;
using algorithms::State;
using algorithms::Storage;

constexpr std::size_t expiry_per_insert = 4;  // Each new key looks at this many entries for expired ones.

// Locks shards in ascending order, so that transactions cannot deadlock.
class ShardLocks : boost::noncopyable {
 public:
  explicit ShardLocks(const auto& locations) {
    for (const auto& location : locations) {
      shards_.push_back(location.shard);
    }
    if (shards_.size() > 1) {
      std::ranges::sort(shards_);
      shards_.erase(std::ranges::unique(shards_).begin(), shards_.end());
    }
    for (Shard* shard : shards_) {
      shard->mutex.lock();
    }
  }
  ~ShardLocks() {
    for (Shard* shard : shards_) {
      shard->mutex.unlock();
    }
  }

 private:
  boost::container::static_vector<Shard*, max_keys> shards_;
};

Hash128 hash_of(const KeyedHasher& hasher, const KeyText& key) {
  if (key.tail.empty()) {
    return hasher(key.head);
  }
  boost::container::small_vector<char, 1024> joined(key.head.begin(), key.head.end());
  joined.insert(joined.end(), key.tail.begin(), key.tail.end());
  return hasher({joined.data(), joined.size()});
}

BlockState read_block(const Entry* entry, Instant now) {
  const bool stored = entry != nullptr && entry->letter() == BlockState::value_letter;
  return (stored ? entry->value().as<BlockState>() : BlockState{}).advanced_to(now);
}

void write_block(Entry& entry, const BlockState& state, Instant expires_at) {
  entry.set(BlockState::value_letter, State::from(state));
  entry.set_expiry(expires_at, Entry::full);
}

}  // namespace

std::uint64_t MemoryStore::Attempt::table_id(const LimitRequest& limit, KeyKind kind) {
  // A limit from a ticket has no names, only its key.
  const std::uint64_t policy = stable_hash(limit.policy.empty() ? limit.key.policy() : limit.policy);
  return is_rate_counter(limit, kind) ? policy : ~policy;
}

MemoryStore::Attempt::Attempt(MemoryStore& store, const Transaction& transaction, Outcome& outcome,
                              std::optional<Hash128> first_hash)
    : store_(store), transaction_(transaction), outcome_(outcome) {
  transaction.for_each_key([&](std::size_t index, KeyKind kind) {
    const Hash128 hash = locations_.empty() && first_hash
                             ? *first_hash
                             : hash_of(store.hasher_, transaction.key_text(index, kind));
    const std::uint64_t table = table_id(transaction.limits[index], kind);
    Shard& shard = store.shards_[store.shard_index(hash)];
    shard.prefetch(table, hash);
    locations_.push_back({.limit = index, .kind = kind, .hash = hash, .table_id = table, .shard = &shard});
  });
}

void MemoryStore::Attempt::run() {
  while (!try_once()) {
    if (!make_room() && !do_without()) {
      outcome_.fail(StoreFailure::unavailable);
      store_.note_no_room();
      break;
    }
    const StoreFailure failure = outcome_.failure;
    outcome_.reset(outcome_.limits.size());
    outcome_.failure = failure;
  }
  if (spare_room_ > 0) {
    store_.size_.fetch_sub(spare_room_, std::memory_order_relaxed);
  }
}

bool MemoryStore::Attempt::try_once() {
  const ShardLocks locks(locations_);
  // The clock is read under the locks: with an older time, a key that was just swept would look unused.
  now_ = transaction_.time ? *transaction_.time : store_.now();
  const bool charging = transaction_.is<Charge>();
  for (KeyLocation& location : locations_) {
    location.writes = false;
    // A ticket could name any policy, so only a Charge makes a new table.
    if (charging || location.shard->tables.contains(location.table_id)) {
      location.table = &location.shard->table(location.table_id, store_.budget_);
      location.shard->update_hint(location.table_id, *location.table, location.hash);
      location.entry = location.table->find(location.hash);
    }
  }
  if (charging) {
    return charge();
  }
  if (transaction_.is<Settle>()) {
    return settle();
  }
  for (KeyLocation& location : locations_) {
    if (transaction_.is<Credit>()) {
      credit(location);
    } else if (transaction_.is<Refund>()) {
      give_back(location, limit_of(location).cost,
                opened_at(location).value_or(limit_of(location).before_charge.at));
    }
  }
  for (const KeyLocation& location : locations_) {
    if (transaction_.is<Reset>() || location.kind == KeyKind::hold_record) {
      remove(location);
    }
  }
  return true;
}

State MemoryStore::Attempt::counter_state(const KeyLocation& location) const {
  const LimitRequest& limit = limit_of(location);
  return location.entry != nullptr ? location.entry->read(limit.rule, limit.cost, now_)
                                   : of(limit.rule).fresh(limit.rule, now_);
}

void MemoryStore::Attempt::read(const KeyLocation& location) {
  LimitResult& result = outcome_.limits[location.limit];
  result.read = true;
  if (location.kind == KeyKind::counter) {
    result.before = counter_state(location);
  } else if (location.kind == KeyKind::block) {
    result.block = read_block(location.entry, now_);
  } else if (location.kind == KeyKind::open_holds && location.entry != nullptr &&
             location.entry->holds() != nullptr) {
    result.held_cost = location.entry->holds()->total_cost(now_);
  }
}

bool MemoryStore::Attempt::is_written(const KeyLocation& location) const {
  const auto is_charged = [&](std::size_t i) {
    return outcome_.limits[i].charged && !transaction_.limits[i].peek;
  };
  if (location.kind == KeyKind::block) {
    return outcome_.limits[location.limit].starts_block;
  }
  // The record's first limit may have been left out, and the others still need it.
  for (std::size_t i = location.limit; location.kind == KeyKind::hold_record && i < outcome_.limits.size();
       ++i) {
    if (is_charged(i) && transaction_.record_owner(i) == location.limit) {
      return true;
    }
  }
  return is_charged(location.limit) && (location.kind == KeyKind::counter || transaction_.hold);
}

bool MemoryStore::Attempt::charge() {
  for (const KeyLocation& location : locations_) {
    if (!left_out_[location.limit]) {
      read(location);
    }
  }
  evaluate(transaction_, outcome_);
  if (transaction_.charge().dry_run) {
    return true;
  }
  for (KeyLocation& location : locations_) {
    location.writes = is_written(location) && (!location.has_no_room || location.kind == KeyKind::counter);
  }
  if (!reserve_room()) {
    return false;
  }
  for (KeyLocation& location : locations_) {
    if (location.writes) {
      write_charge(location);
    }
  }
  // Expiry comes last, because a removal moves entries.
  for (const KeyLocation& location : locations_) {
    if (location.writes && location.entry == nullptr) {
      spare_room_ += store_.expire(*location.table, now_ - store_.options_.linger, expiry_per_insert);
    }
  }
  return true;
}

void MemoryStore::Attempt::write_charge(KeyLocation& location) {
  const LimitRequest& limit = limit_of(location);
  const LimitResult& result = outcome_.limits[location.limit];
  if (is_rate_counter(limit, location.kind)) {
    add_to_counter(location, result.before, limit.cost);
  } else if (location.kind == KeyKind::block && result.block && limit.block) {
    const BlockState ban = result.block->after_offence(*limit.block);
    const Instant expires_at = ban.until + limit.block->forget_after;
    update(location, [&](Entry& entry) { write_block(entry, ban, expires_at); });
  } else if (location.kind == KeyKind::hold_record && transaction_.hold) {
    const BlockState record{.at = now_, .until = now_ + transaction_.hold->length};
    update(location, [&](Entry& entry) { write_block(entry, record, record.until); });
  } else {
    update(location, [&](Entry& entry) { entry.open_hold(hold_key(location, now_), limit.cost, now_); });
  }
}

void MemoryStore::Attempt::add_to_counter(KeyLocation& location, const State& before, std::int64_t cost) {
  const algorithms::Rule& rule = limit_of(location).rule;
  const State next = of(rule).add(rule, before, cost);
  update(location, [&](Entry& entry) {
    if (of(rule).storage == Storage::log) {
      entry.append_to_log(rule, next, cost, location.has_no_room ? 1 : store_.options_.max_log_entries);
    } else {
      entry.write_value(rule, next);
    }
  });
}

template <typename Write>
void MemoryStore::Attempt::update(KeyLocation& location, Write write) {
  const LimitRequest& limit = limit_of(location);
  Table& table = *location.table;
  store_.change_table(table, [&] {
    Entry& entry = location.entry != nullptr ? *location.entry : table.insert(location.hash);
    table.change(entry, write);
    // A shadow limit can share its table with enforced ones, and must not unpin them.
    const bool shadow = !limit.enforced() && is_rate_counter(limit, location.kind);
    table.mark_shadow(entry, shadow);
    if (!shadow) {
      table.set_pinned(is_pinned(limit, location.kind));
    }
  });
  // An insertion moves entries.
  for (std::size_t i = 0; location.entry == nullptr && i < locations_.size(); ++i) {
    if (locations_[i].table == &table && locations_[i].entry != nullptr) {
      locations_[i].entry = table.find(locations_[i].hash);
    }
  }
}

algorithms::HoldSet::Key MemoryStore::Attempt::hold_key(const KeyLocation& location, Instant opened) const {
  const std::optional<Hold>& hold = transaction_.hold;
  if (!hold) {
    return {};
  }
  return {opened + (location.kind == KeyKind::open_holds ? hold->counts_for(limit_of(location).rule)
                                                         : hold->length),
          hold->id.number()};
}

std::optional<Instant> MemoryStore::Attempt::opened_at(const KeyLocation& location) const {
  const std::size_t owner = transaction_.record_owner(location.limit);
  for (const KeyLocation& other : locations_) {
    if (other.kind == KeyKind::hold_record && other.limit == owner && transaction_.hold) {
      const BlockState record = read_block(other.entry, now_);
      return record.time_left() > Micros::zero() ? std::optional{record.until - transaction_.hold->length}
                                                 : std::nullopt;
    }
  }
  return std::nullopt;
}

bool MemoryStore::Attempt::settle() {
  PerKey<std::optional<Instant>> opened;
  for (KeyLocation& location : locations_) {
    const LimitRequest& limit = limit_of(location);
    opened.push_back(opened_at(location));
    location.writes = opened.back() && is_rate_counter(limit, location.kind) && limit.true_cost > limit.cost;
    if (location.writes) {
      location.table = &location.shard->table(location.table_id, store_.budget_);
    }
  }
  if (!reserve_room()) {
    return false;
  }
  for (std::size_t i = 0; i < locations_.size(); ++i) {
    const LimitRequest& limit = limit_of(locations_[i]);
    if (locations_[i].writes) {
      const State before = counter_state(locations_[i]);
      const std::int64_t room = of(limit.rule).debt_ceiling(limit.rule) - load(limit.rule, before);
      // With no room for more debt nothing is written, since a slower rule would stretch the debt that is
      // there.
      if (room > 0) {
        add_to_counter(locations_[i], before, std::min(limit.true_cost - limit.cost, room));
      } else if (locations_[i].entry == nullptr) {
        ++spare_room_;
      }
    } else if (const std::optional<Instant> charged_at = opened[i]) {
      give_back(locations_[i], limit.cost - limit.true_cost, *charged_at);
    }
  }
  for (std::size_t i = 0; i < locations_.size(); ++i) {
    if (locations_[i].kind == KeyKind::hold_record && opened[i]) {
      remove(locations_[i]);
    }
  }
  return true;
}

// Closes the hold in a set of holds, or takes an amount off a counter.
void MemoryStore::Attempt::give_back(KeyLocation& location, std::int64_t amount, Instant charged_at) {
  if (location.entry == nullptr || location.kind == KeyKind::hold_record) {
    return;
  }
  const algorithms::Rule& rule = limit_of(location).rule;
  if (algorithms::HoldSet* const holds = location.entry->holds()) {
    store_.change_table(*location.table, [&] {
      location.table->change(*location.entry,
                             [&](Entry& /*entry*/) { holds->close(hold_key(location, charged_at)); });
    });
  } else if (algorithms::LogEntries* const log = location.entry->log()) {
    log->give_back(charged_at, amount, counter_state(location).at);
  } else if (amount > 0) {
    const State lowered = of(rule).give_back(rule, counter_state(location), amount, charged_at);
    location.table->change(*location.entry, [&](Entry& entry) { entry.write_value(rule, lowered); });
  }
}

void MemoryStore::Attempt::credit(KeyLocation& location) {
  const Instant at = counter_state(location).at;
  if (location.entry != nullptr && location.entry->log() != nullptr) {
    location.entry->log()->credit(limit_of(location).cost, at);
  } else {
    give_back(location, limit_of(location).cost, at);
  }
}

void MemoryStore::Attempt::remove(const KeyLocation& location) {
  if (location.table != nullptr) {
    store_.change_table(*location.table, [&] {
      if (location.table->erase(location.hash)) {
        ++spare_room_;
        outcome_.changed = true;
      }
    });
  }
}

}  // namespace penstock::store::memory
