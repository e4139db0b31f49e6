#include "store/transaction.hpp"

#include <algorithm>

namespace penstock::store {

void Transaction::clear() {
  operation = Charge{};
  limits.truncate(0);
  hold.reset();
  time.reset();
  deadline.reset();
  is_part = false;
}

void Transaction::start_from(const Transaction& other) {
  operation = other.operation;
  limits.truncate(0);
  hold = other.hold;
  time = other.time;
  deadline = other.deadline;
  is_part = other.is_part;
}

Deadline Transaction::due(Micros timeout) const {
  const Deadline latest = deadline.value_or(Deadline::max());
  return is_part ? latest : std::min<Deadline>(Monotonic::now() + timeout, latest);
}

std::size_t Transaction::record_owner(std::size_t index) const {
  const auto prefix = [](const LimitRequest& limit) { return limit.key.subject_prefix(); };
  return static_cast<std::size_t>(std::ranges::find(limits, prefix(limits[index]), prefix) - limits.begin());
}

bool Transaction::spans_slots() const {
  const auto in_other_slots = [](const LimitRequest& a, const LimitRequest& b) {
    return a.key.subject() != b.key.subject() && slot_of(a.key.subject()) != slot_of(b.key.subject());
  };
  return std::ranges::adjacent_find(limits, in_other_slots) != limits.end();
}

bool Transaction::uses(std::size_t index, KeyKind kind) const {
  const LimitRequest& limit = limits[index];
  if (limit.only_key && limit.only_key != kind) {
    return false;
  }
  switch (kind) {
    case KeyKind::open_holds:
      return limit.block && (is<Charge>() || is<Reset>() || hold);
    case KeyKind::block:
      return limit.block && (is<Charge>() || is<Reset>());
    case KeyKind::hold_record:
      return hold && record_owner(index) == index;
    case KeyKind::counter:
      break;
  }
  return true;
}

KeyText Transaction::key_text(std::size_t index, KeyKind kind) const {
  const Key& key = limits[index].key;
  if (kind == KeyKind::counter) {
    return {key.text()};
  }
  if (kind == KeyKind::hold_record && hold) {
    return key.hold_record(hold->id);
  }
  return kind == KeyKind::block ? key.block() : key.open_holds();
}

std::size_t Transaction::key_count() const {
  std::size_t count = 0;
  for_each_key([&](std::size_t /*index*/, KeyKind /*kind*/) { ++count; });
  return count;
}

}  // namespace penstock::store
