// How a transaction finds room for its new keys, and what it does without.

#include <algorithm>

#include "store/memory/attempt.hpp"

namespace penstock::store::memory {

// It reads the key's entry, and so needs the locks.
Usage MemoryStore::Attempt::room_needed(const KeyLocation& location) const {
  if (!location.writes || location.has_no_room) {
    return {};
  }
  const algorithms::Storage storage = of(limit_of(location).rule).storage;
  const bool is_counter = location.kind == KeyKind::counter;
  const bool on_heap =
      is_counter ? storage != algorithms::Storage::value : location.kind == KeyKind::open_holds;
  if (location.entry == nullptr) {
    return {.keys = 1, .bytes = Table::key_bytes + (on_heap ? 2 * Entry::allocation_bytes : 0)};
  }
  if (const algorithms::LogEntries* const log = location.entry->log()) {
    return {.bytes = log->growth_at(now_, store_.options_.max_log_entries)};
  }
  return {.bytes = on_heap ? Entry::allocation_bytes : 0};
}

bool MemoryStore::Attempt::reserve_room() {
  Usage total;
  for (KeyLocation& location : locations_) {
    location.needs = room_needed(location);
    total = total + location.needs;
  }
  if (total == Usage{}) {
    return true;
  }
  over_budget_ = nullptr;
  for (KeyLocation& location : locations_) {
    if (location.needs == Usage{} || !is_pinned(limit_of(location), location.kind)) {
      continue;
    }
    Usage same_account;
    for (const KeyLocation& other : locations_) {
      same_account = same_account + (other.table_id == location.table_id ? other.needs : Usage{});
    }
    if (!store_.budget_.may_pin(location.table->account(), same_account)) {
      over_budget_ = &location;
      return false;
    }
  }
  const auto keys = static_cast<std::size_t>(total.keys);
  lacks_bytes_ = !store_.budget_.has_bytes_for(total.bytes);
  if (lacks_bytes_ || (keys > spare_room_ && !store_.reserve(keys - spare_room_))) {
    return false;
  }
  spare_room_ -= std::min(spare_room_, keys);
  return true;
}

bool MemoryStore::Attempt::is_short_of_room(const KeyLocation& location) const {
  if (over_budget_ != nullptr) {
    return &location == over_budget_;
  }
  return lacks_bytes_ ? location.needs.bytes > 0 : location.needs.keys > 0;
}

bool MemoryStore::Attempt::make_room() {
  PerKey<Hash128> keys;
  std::ranges::transform(locations_, std::back_inserter(keys), &KeyLocation::hash);
  return std::ranges::any_of(locations_, [&](const KeyLocation& location) {
    if (!is_short_of_room(location)) {
      return false;
    }
    // A log that merges its charge admits no more than it should, whereas an evicted neighbour would.
    Victims victims = location.needs.keys > 0 ? Victims::any : Victims::others;
    victims = over_budget_ != nullptr ? Victims::none : victims;
    const std::size_t freed =
        store_.make_room(transaction_.time, {keys.data(), keys.size()}, location.table->account(), victims);
    spare_room_ += freed;
    return freed > 0;
  });
}

bool MemoryStore::Attempt::do_without() {
  const auto only_grows = [&](const KeyLocation& location) {
    return location.needs.keys == 0 && is_rate_counter(limit_of(location), location.kind);
  };
  // The key that loses is a shadow limit's, a log that only grows, or else that of the largest account.
  const auto dispensability = [&](const KeyLocation& location) {
    return is_short_of_room(location)
               ? std::tuple(true, !limit_of(location).enforced(), only_grows(location),
                            store_.budget_.fraction(location.table->account().used.get()))
               : std::tuple(false, false, false, 0.0);
  };
  KeyLocation& lacking = *std::ranges::max_element(locations_, {}, dispensability);
  lacking.has_no_room = true;
  if (only_grows(lacking)) {
    store_.merged_log_entries.raise(limit_of(lacking).policy);
  } else if (!transaction_.is<Charge>()) {
    return false;
  } else if (lacking.kind == KeyKind::block) {
    store_.skipped_blocks.raise(limit_of(lacking).policy);
  } else {
    leave_out(lacking);
  }
  return true;
}

// Without its hold's keys, a rate limit is still charged, but can never be settled. A limit that counts holds
// would leak its permit, and `deny` asks for a refusal, so those are left out like one that has no counter.
void MemoryStore::Attempt::leave_out(const KeyLocation& lacking) {
  for (std::size_t i = 0; i < transaction_.limits.size(); ++i) {
    const LimitRequest& limit = transaction_.limits[i];
    const bool is_affected =
        (lacking.kind == KeyKind::hold_record ? transaction_.record_owner(i) : i) == lacking.limit;
    if (is_affected &&
        (lacking.kind == KeyKind::counter || !limit.enforced() || is_pinned(limit, KeyKind::counter))) {
      left_out_[i] = true;
    } else if (is_affected && i == lacking.limit) {
      store_.unrecorded_holds.raise(limit.policy);
    }
    if (is_affected && limit.enforced()) {
      outcome_.failure = StoreFailure::unavailable;
      store_.note_no_room();
    }
  }
}

}  // namespace penstock::store::memory
