#include "store/memory/budget.hpp"

#include <algorithm>

namespace penstock::store::memory {
namespace {

// Fractions that are equal may differ by this much after rounding. It is far less than one key.
constexpr double rounding = 1e-12;

}  // namespace

void Budget::Tally::add(Usage change) {
  if (change != Usage{}) {
    keys_.fetch_add(change.keys, std::memory_order_relaxed);
    bytes_.fetch_add(change.bytes, std::memory_order_relaxed);
  }
}

Budget::Account& Budget::account(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  const auto [place, added] = accounts_.try_emplace(id);
  if (added) {
    place->second.id = id;
  }
  return place->second;
}

void Budget::record(Account& account, Usage used, Usage pinned) {
  account.used.add(used);
  account.pinned.add(pinned);
  if (used.bytes != 0) {
    bytes_.fetch_add(used.bytes, std::memory_order_relaxed);
  }
}

double Budget::fraction(Usage usage) const {
  return std::max(static_cast<double>(usage.keys) / static_cast<double>(cap_.keys),
                  static_cast<double>(usage.bytes) / static_cast<double>(cap_.bytes));
}

bool Budget::may_pin(const Account& account, Usage more) const {
  const double share = share_;
  double beyond_shares = fraction(account.pinned.get() + more) - share;
  if (beyond_shares <= rounding) {
    return true;
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, other] : accounts_) {
    beyond_shares += &other == &account ? 0 : std::max(fraction(other.pinned.get()) - share, 0.0);
  }
  return beyond_shares <= (share == 0 ? 1 : 1 - reserved) + rounding;
}

const Budget::Account* Budget::choose_victim(const Account& asking, bool or_itself) const {
  const double least = std::max(share_.load(), fraction(asking.used.get())) + rounding;
  const Account* victim = nullptr;
  double most = 0;
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, account] : accounts_) {
    const Usage evictable = account.used.get() - account.pinned.get();
    const bool may_lose = &account == &asking ? or_itself : fraction(account.used.get()) > least;
    if (may_lose && evictable.keys > 0 && fraction(evictable) > most) {
      victim = &account;
      most = fraction(evictable);
    }
  }
  return victim;
}

}  // namespace penstock::store::memory
