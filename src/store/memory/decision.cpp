#include "store/memory/decision.hpp"

#include <algorithm>
#include <utility>

#include "algorithms/settle.hpp"

namespace penstock::store::memory {
namespace {

using algorithms::Algorithm;
using Shards = boost::container::static_vector<Shard*, max_charges>;

constexpr std::size_t expiry_per_insert = 4;  // Entries looked at with each new key.

// Locks shards in ascending order, so that decisions cannot deadlock.
class ShardLocks {
 public:
  explicit ShardLocks(Shards shards) : shards_(std::move(shards)) {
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
  Shards shards_;
};

bool is_pinned(const Charge& charge) {
  return charge.on_store_error == FailureMode::deny || !is_rate(charge.rule.algorithm);
}

}  // namespace

MemoryStore::Decision::Decision(MemoryStore& store, Bill& bill) : store_(store), bill_(bill) {
  if (!std::exchange(bill.foreseen, false)) {
    store.foresee(bill);
    bill.foreseen = false;
  }
  for (Charge& charge : bill.charges) {
    charge.counted = true;
    keys_.push_back(charge.hash);
    shards_.push_back(&store.shards_[store.shard_index(charge.hash)]);
  }
}

void MemoryStore::Decision::run() {
  while (!attempt()) {
    const std::size_t freed =
        store_.make_room(bill_, {keys_.data(), keys_.size()},
                         {pinned_wanting_room_.data(), pinned_wanting_room_.size()}, !pinned_full_);
    places_ += freed;
    if (freed == 0 && !drop_extras()) {
      bill_.fail(Failure::unavailable);
      break;
    }
  }
  if (places_ > 0) {
    store_.size_.fetch_sub(places_, std::memory_order_relaxed);
  }
}

bool MemoryStore::Decision::attempt() {
  const ShardLocks locks(shards_);
  // Read under the locks: with an older time, a key that was just swept would look unused.
  const Instant now = bill_.time ? *bill_.time : store_.now();
  found_.clear();
  to_write_.clear();
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    Charge& charge = bill_.charges[i];
    // A ticket's names are a stranger's until its record is found, so they make no table.
    const bool may_create = bill_.purpose == Purpose::charge || shards_[i]->tables.contains(charge.table);
    Table* const table = may_create ? &shards_[i]->table(charge.table) : nullptr;
    if (table != nullptr) {
      shards_[i]->mend_hint(charge.table, *table, keys_[i]);
    }
    Entry* const entry = table != nullptr ? table->find(keys_[i]) : nullptr;
    found_.push_back({.table = table, .entry = entry});
    if (bill_.purpose == Purpose::charge || charge.rule.algorithm == Algorithm::hold) {
      charge.seen = entry != nullptr ? entry->read(charge, now) : fresh(charge.rule, now);
    }
  }
  if (bill_.purpose == Purpose::reset) {
    for (std::size_t i = 0; i < keys_.size(); ++i) {
      remove_entry(i);
    }
    return true;
  }
  if (bill_.purpose == Purpose::credit) {
    for (std::size_t i = 0; i < keys_.size(); ++i) {
      credit_one(i, now);
    }
    return true;
  }
  return bill_.purpose == Purpose::charge ? charge(now) : settle(now);
}

void MemoryStore::Decision::credit_one(std::size_t index, Instant now) {
  const Charge& charge = bill_.charges[index];
  if (Entry* const entry = found_[index].entry) {
    const algorithms::State seen = entry->read(charge, now);
    if (algorithms::SlidingLog* const log = entry->log()) {
      log->credit(charge.cost, time_of(seen));
    } else {
      write(index, give_back(charge.rule, seen, charge.cost, time_of(seen)), 0);
    }
  }
}

bool MemoryStore::Decision::charge(Instant now) {
  bill_.judge();
  for (std::size_t i = 0; i < keys_.size() && !bill_.dry_run; ++i) {
    if (bill_.writes(bill_.charges[i])) {
      to_write_.push_back(i);
    }
  }
  if (!find_places()) {
    return false;
  }
  for (const std::size_t i : to_write_) {
    write(i, bill_.charges[i].after(), bill_.charges[i].cost);
  }
  // Last, because a removal moves entries.
  for (const std::size_t i : to_write_) {
    if (found_[i].entry == nullptr) {
      places_ += store_.expire(*found_[i].table, now - store_.options_.linger, expiry_per_insert);
    }
  }
  return true;
}

bool MemoryStore::Decision::settle(Instant now) {
  const auto open_record = [&](const Charge& charge) {
    const Charge& record = bill_.charges[bill_.record_of(charge)];
    return load(record.rule, record.seen) > 0 ? std::get_if<algorithms::MarkState>(&record.seen) : nullptr;
  };
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    Charge& charge = bill_.charges[i];
    if (is_rate(charge.rule.algorithm) && open_record(charge) != nullptr) {
      charge.seen = found_[i].entry != nullptr ? found_[i].entry->read(charge, now) : fresh(charge.rule, now);
      if (charge.true_cost > charge.cost) {
        found_[i].table = &shards_[i]->table(charge.table);
        to_write_.push_back(i);
      }
    }
  }
  if (!find_places()) {
    return false;
  }
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    if (const algorithms::MarkState* record = open_record(bill_.charges[i])) {
      // The record's own time has been advanced; when it was made follows from when it ends.
      algorithms::MarkState made = *record;
      made.at = made.until - bill_.charges[bill_.record_of(bill_.charges[i])].rule.window;
      settle_one(i, made);
    }
  }
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    if (bill_.charges[i].rule.algorithm == Algorithm::hold && open_record(bill_.charges[i]) != nullptr) {
      remove_entry(i);
    }
  }
  return true;
}

void MemoryStore::Decision::settle_one(std::size_t index, const algorithms::MarkState& record) {
  const Charge& charge = bill_.charges[index];
  Entry* const entry = found_[index].entry;
  if (is_rate(charge.rule.algorithm) && charge.true_cost > charge.cost) {
    const std::int64_t extra = recordable(charge.rule, charge.seen, charge.true_cost - charge.cost);
    // With no room for more, a slower rule must not stretch the debt that is there.
    if (extra > 0) {
      write(index, add(charge.rule, charge.seen, extra), extra);
    }
  } else if (entry == nullptr || charge.rule.algorithm == Algorithm::hold) {
    return;
  } else if (algorithms::HoldSet* const holds = entry->holds()) {
    holds->close({record.at + charge.rule.window, bill_.hold_id.low});
  } else if (algorithms::SlidingLog* const log = entry->log()) {
    log->give_back(record.at, charge.cost - charge.true_cost, time_of(charge.seen));
  } else if (charge.true_cost < charge.cost) {
    write(index, give_back(charge.rule, charge.seen, charge.cost - charge.true_cost, record.at), 0);
  }
}

void MemoryStore::Decision::remove_entry(std::size_t index) {
  Table* const table = found_[index].table;
  if (table != nullptr && table->erase(keys_[index])) {
    ++places_;
    store_.pinned_size_.fetch_sub(table->pinned() ? 1 : 0, std::memory_order_relaxed);
    bill_.amended = true;
  }
}

bool MemoryStore::Decision::find_places() {
  std::size_t wanted = 0;
  pinned_wanting_room_.clear();
  for (const std::size_t i : to_write_) {
    if (found_[i].entry == nullptr) {
      ++wanted;
      if (is_pinned(bill_.charges[i])) {
        pinned_wanting_room_.push_back(bill_.charges[i].table);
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

void MemoryStore::Decision::write(std::size_t index, const algorithms::State& next, std::int64_t cost) {
  const Charge& charge = bill_.charges[index];
  Table& table = *found_[index].table;
  Entry& entry = found_[index].entry != nullptr ? *found_[index].entry : store_.insert(table, keys_[index]);
  entry.write(
      charge.rule, next,
      {.cost = cost, .hold_id = bill_.hold_id.low, .max_log_entries = store_.options_.max_log_entries});
  table.note_expiry(entry);
  store_.pin(table, is_pinned(charge));
  // An insertion moves entries.
  for (std::size_t i = 0; found_[index].entry == nullptr && i < found_.size(); ++i) {
    if (found_[i].table == &table && found_[i].entry != nullptr) {
      found_[i].entry = table.find(keys_[i]);
    }
  }
}

// Neither a shadow policy nor a block that finds no room may cost the enforced limits their decision.
bool MemoryStore::Decision::drop_extras() {
  bool dropped = false;
  for (Charge& charge : bill_.charges) {
    if (bill_.purpose == Purpose::charge && charge.counted && (charge.group != 0 || charge.starts)) {
      charge.counted = false;
      charge.on_store_error = FailureMode::allow;
      dropped = true;
    }
  }
  return dropped;
}

}  // namespace penstock::store::memory
