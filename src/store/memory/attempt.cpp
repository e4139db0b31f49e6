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
  explicit ShardLocks(const auto& places) {
    for (const auto& place : places) {
      shards_.push_back(place.shard);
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

bool is_rate_counter(const LimitRequest& limit, KeyKind kind) {
  return kind == KeyKind::counter && of(limit.rule).is_rate();
}

bool is_pinned(const LimitRequest& limit, KeyKind kind) {
  return limit.on_store_error == FailureMode::deny || !is_rate_counter(limit, kind);
}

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
    const Hash128 hash = places_.empty() && first_hash
                             ? *first_hash
                             : hash_of(store.hasher_, transaction.key_text(index, kind));
    const std::uint64_t table = table_id(transaction.limits[index], kind);
    Shard& shard = store.shards_[store.shard_index(hash)];
    shard.prefetch(table, hash);
    places_.push_back({.limit = index, .kind = kind, .hash = hash, .table_id = table, .shard = &shard});
  });
}

void MemoryStore::Attempt::run() {
  while (!try_once()) {
    PerKey<Hash128> keys;
    std::ranges::transform(places_, std::back_inserter(keys), &Place::hash);
    const std::size_t freed =
        store_.make_room(transaction_.time, {keys.data(), keys.size()},
                         {pinned_wanting_room_.data(), pinned_wanting_room_.size()}, !pinned_full_);
    spare_room_ += freed;
    if (freed == 0 && !skip_optional_keys()) {
      outcome_.fail(StoreFailure::unavailable);
      store_.note_no_room();
      break;
    }
    outcome_.reset(outcome_.limits.size());
  }
  if (spare_room_ > 0) {
    store_.size_.fetch_sub(spare_room_, std::memory_order_relaxed);
  }
}

bool MemoryStore::Attempt::try_once() {
  const ShardLocks locks(places_);
  // The clock is read under the locks: with an older time, a key that was just swept would look unused.
  now_ = transaction_.time ? *transaction_.time : store_.now();
  const bool charging = transaction_.is<Charge>();
  for (Place& place : places_) {
    place.writes = false;
    // A ticket could name any policy, so only a Charge makes a new table.
    if (charging || place.shard->tables.contains(place.table_id)) {
      place.table = &place.shard->table(place.table_id);
      place.shard->update_hint(place.table_id, *place.table, place.hash);
      place.entry = place.table->find(place.hash);
    }
  }
  if (charging) {
    return charge();
  }
  if (transaction_.is<Settle>()) {
    return settle();
  }
  for (Place& place : places_) {
    if (transaction_.is<Credit>()) {
      credit(place);
    } else if (transaction_.is<Refund>()) {
      give_back(place, limit_of(place).cost, opened_at(place).value_or(limit_of(place).before_charge.at));
    }
  }
  for (const Place& place : places_) {
    if (transaction_.is<Reset>() || place.kind == KeyKind::hold_record) {
      remove(place);
    }
  }
  return true;
}

State MemoryStore::Attempt::counter_state(const Place& place) const {
  const LimitRequest& limit = limit_of(place);
  return place.entry != nullptr ? place.entry->read(limit.rule, limit.cost, now_)
                                : of(limit.rule).fresh(limit.rule, now_);
}

void MemoryStore::Attempt::read(const Place& place) {
  LimitResult& result = outcome_.limits[place.limit];
  result.read = true;
  if (place.kind == KeyKind::counter) {
    result.before = counter_state(place);
  } else if (place.kind == KeyKind::block) {
    result.block = read_block(place.entry, now_);
  } else if (place.kind == KeyKind::open_holds && place.entry != nullptr && place.entry->holds() != nullptr) {
    result.held_cost = place.entry->holds()->total_cost(now_);
  }
}

bool MemoryStore::Attempt::charge() {
  for (const Place& place : places_) {
    if (!place.skipped) {
      read(place);
    }
  }
  evaluate(transaction_, outcome_);
  if (transaction_.charge().dry_run) {
    return true;
  }
  for (Place& place : places_) {
    const LimitResult& result = outcome_.limits[place.limit];
    place.writes = place.kind == KeyKind::block ? result.starts_block
                                                : result.charged && !limit_of(place).peek &&
                                                      (place.kind == KeyKind::counter || transaction_.hold);
  }
  if (!reserve_room()) {
    return false;
  }
  for (Place& place : places_) {
    if (place.writes) {
      write_charge(place);
    }
  }
  // Expiry comes last, because a removal moves entries.
  for (const Place& place : places_) {
    if (place.writes && place.entry == nullptr) {
      spare_room_ += store_.expire(*place.table, now_ - store_.options_.linger, expiry_per_insert);
    }
  }
  return true;
}

void MemoryStore::Attempt::write_charge(Place& place) {
  const LimitRequest& limit = limit_of(place);
  const LimitResult& result = outcome_.limits[place.limit];
  if (is_rate_counter(limit, place.kind)) {
    add_to_counter(place, result.before, limit.cost);
  } else if (place.kind == KeyKind::block && result.block && limit.block) {
    const BlockState ban = result.block->after_offence(*limit.block);
    const Instant expires_at = ban.until + limit.block->forget_after;
    update(place, [&](Entry& entry) { write_block(entry, ban, expires_at); });
  } else if (place.kind == KeyKind::hold_record && transaction_.hold) {
    const BlockState record{.at = now_, .until = now_ + transaction_.hold->length};
    update(place, [&](Entry& entry) { write_block(entry, record, record.until); });
  } else {
    update(place, [&](Entry& entry) { entry.open_hold(hold_key(place, now_), limit.cost, now_); });
  }
}

void MemoryStore::Attempt::add_to_counter(Place& place, const State& before, std::int64_t cost) {
  const algorithms::Rule& rule = limit_of(place).rule;
  const State next = of(rule).add(rule, before, cost);
  update(place, [&](Entry& entry) {
    if (of(rule).storage == Storage::log) {
      entry.append_to_log(rule, next, cost, store_.options_.max_log_entries);
    } else {
      entry.write_value(rule, next);
    }
  });
}

template <typename Write>
void MemoryStore::Attempt::update(Place& place, Write write) {
  const LimitRequest& limit = limit_of(place);
  Table& table = *place.table;
  store_.change_table(table, [&] {
    Entry& entry = place.entry != nullptr ? *place.entry : table.insert(place.hash);
    write(entry);
    table.note_expiry(entry);
    // A shadow limit can share its table with enforced ones, and must not unpin them.
    const bool shadow = !limit.enforced() && is_rate_counter(limit, place.kind);
    table.mark_shadow(entry, shadow);
    if (!shadow) {
      table.set_pinned(is_pinned(limit, place.kind));
    }
  });
  // An insertion moves entries.
  for (std::size_t i = 0; place.entry == nullptr && i < places_.size(); ++i) {
    if (places_[i].table == &table && places_[i].entry != nullptr) {
      places_[i].entry = table.find(places_[i].hash);
    }
  }
}

algorithms::HoldSet::Key MemoryStore::Attempt::hold_key(const Place& place, Instant opened) const {
  const std::optional<Hold>& hold = transaction_.hold;
  if (!hold) {
    return {};
  }
  return {
      opened + (place.kind == KeyKind::open_holds ? hold->counts_for(limit_of(place).rule) : hold->length),
      hold->id.number()};
}

std::optional<Instant> MemoryStore::Attempt::opened_at(const Place& place) const {
  const std::size_t owner = transaction_.record_owner(place.limit);
  for (const Place& other : places_) {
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
  for (Place& place : places_) {
    const LimitRequest& limit = limit_of(place);
    opened.push_back(opened_at(place));
    place.writes = opened.back() && is_rate_counter(limit, place.kind) && limit.true_cost > limit.cost;
    if (place.writes) {
      place.table = &place.shard->table(place.table_id);
    }
  }
  if (!reserve_room()) {
    return false;
  }
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const LimitRequest& limit = limit_of(places_[i]);
    if (places_[i].writes) {
      const State before = counter_state(places_[i]);
      const std::int64_t room = of(limit.rule).debt_ceiling(limit.rule) - load(limit.rule, before);
      // With no room for more debt nothing is written, since a slower rule would stretch the debt that is
      // there.
      if (room > 0) {
        add_to_counter(places_[i], before, std::min(limit.true_cost - limit.cost, room));
      } else if (places_[i].entry == nullptr) {
        ++spare_room_;
      }
    } else if (const std::optional<Instant> charged_at = opened[i]) {
      give_back(places_[i], limit.cost - limit.true_cost, *charged_at);
    }
  }
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if (places_[i].kind == KeyKind::hold_record && opened[i]) {
      remove(places_[i]);
    }
  }
  return true;
}

// Closes the hold in a set of holds, or takes an amount off a counter.
void MemoryStore::Attempt::give_back(Place& place, std::int64_t amount, Instant charged_at) {
  if (place.entry == nullptr || place.kind == KeyKind::hold_record) {
    return;
  }
  const algorithms::Rule& rule = limit_of(place).rule;
  if (algorithms::HoldSet* const holds = place.entry->holds()) {
    holds->close(hold_key(place, charged_at));
  } else if (algorithms::LogEntries* const log = place.entry->log()) {
    log->give_back(charged_at, amount, counter_state(place).at);
  } else if (amount > 0) {
    place.entry->write_value(rule, of(rule).give_back(rule, counter_state(place), amount, charged_at));
    place.table->note_expiry(*place.entry);
  }
}

void MemoryStore::Attempt::credit(Place& place) {
  const Instant at = counter_state(place).at;
  if (place.entry != nullptr && place.entry->log() != nullptr) {
    place.entry->log()->credit(limit_of(place).cost, at);
  } else {
    give_back(place, limit_of(place).cost, at);
  }
}

void MemoryStore::Attempt::remove(const Place& place) {
  if (place.table != nullptr) {
    store_.change_table(*place.table, [&] {
      if (place.table->erase(place.hash)) {
        ++spare_room_;
        outcome_.changed = true;
      }
    });
  }
}

bool MemoryStore::Attempt::reserve_room() {
  std::size_t wanted = 0;
  pinned_wanting_room_.clear();
  for (const Place& place : places_) {
    if (place.writes && place.entry == nullptr) {
      ++wanted;
      if (is_pinned(limit_of(place), place.kind)) {
        pinned_wanting_room_.push_back(place.table_id);
      }
    }
  }
  const Options& options = store_.options_;
  pinned_full_ = !pinned_wanting_room_.empty() &&
                 store_.pinned_size_.load(std::memory_order_relaxed) + pinned_wanting_room_.size() >
                     options.max_keys - options.reserved_keys();
  if (pinned_full_ || (wanted > spare_room_ && !store_.reserve(wanted - spare_room_))) {
    return false;
  }
  spare_room_ -= std::min(spare_room_, wanted);
  return true;
}

bool MemoryStore::Attempt::skip_optional_keys() {
  bool any = false;
  for (Place& place : places_) {
    const bool optional = !limit_of(place).enforced() || (place.kind == KeyKind::block && place.writes);
    if (transaction_.is<Charge>() && optional && !place.skipped) {
      place.skipped = true;
      any = true;
    }
  }
  return any;
}

}  // namespace penstock::store::memory
