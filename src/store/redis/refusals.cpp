#include "store/redis/refusals.hpp"

#include <algorithm>
#include <utility>

namespace penstock::store::redis {

Hash128 Refusals::identify(const Bill& bill) const {
  Hash128 hash = hasher_(bill.text);
  hash.low += static_cast<std::uint64_t>(bill.charges.front().cost);
  return hash;
}

std::uint64_t Refusals::version_of(const Bill& bill, const std::vector<Charge>& judged) {
  std::uint64_t sum = 0;
  for (const Charge& charge : judged) {
    sum += charge.group == 0 && (!charge.fits || charge.rule.algorithm == algorithms::Algorithm::held)
               ? versions_.of(bill.key(charge))
               : 0;
  }
  return sum;
}

void Refusals::age(Deadline now) {
  if (now - born_ >= longest || young_charges_ >= max_charges_held) {
    old_ = std::exchange(young_, Generation());
    young_charges_ = 0;
    born_ = now;
  }
}

void Refusals::remember(const Bill& bill, Deadline sent, Deadline received) {
  Micros lasts{};
  Micros known_for = longest;
  for (const Charge& charge : bill.charges) {
    // A block that starts is not in what was read, and a slot may free at any moment.
    if (!charge.counted || charge.starts || bill.holding) {
      return;
    }
    if (charge.group == 0) {
      lasts = std::max(lasts, retry_after(charge.rule, charge.seen, bill.demand(charge)).value_or(longest));
    }
    if (const auto* log = std::get_if<algorithms::LogState>(&charge.seen);
        log != nullptr && log->rises_at > log->at) {
      known_for = std::min(known_for, log->rises_at - log->at);
    }
  }
  age(received);
  young_charges_ += bill.charges.size();
  // Redis read its clock between the two times. Counting from the first never refuses for too long,
  // and counting from the second never advises too short a wait.
  young_[identify(bill)] = {.charges = bill.charges,
                            .max_delay = bill.max_delay,
                            .received = received,
                            .until = sent + std::min(lasts, known_for),
                            .version = version_of(bill, bill.charges)};
}

bool Refusals::answer(Bill& bill, Deadline now) {
  if (bill.dry_run || bill.holding || bill.must_ask || bill.purpose != Purpose::charge ||
      (young_.empty() && old_.empty())) {
    return false;
  }
  age(now);
  const Hash128 identity = identify(bill);
  Generation& generation = young_.contains(identity) ? young_ : old_;
  const auto found = generation.find(identity);
  if (found == generation.end()) {
    return false;
  }
  const Refusal& refusal = found->second;
  const auto alike = [](const Charge& a, const Charge& b) {
    return a.cost == b.cost && a.group == b.group && a.rule == b.rule;
  };
  if (now >= refusal.until || bill.max_delay != refusal.max_delay ||
      !std::ranges::equal(bill.charges, refusal.charges, alike) ||
      version_of(bill, refusal.charges) != refusal.version) {
    return false;
  }
  const Micros elapsed = std::chrono::floor<Micros>(now - refusal.received);
  for (std::size_t i = 0; i < bill.charges.size(); ++i) {
    const Charge& then = refusal.charges[i];
    bill.charges[i].counted = true;
    bill.charges[i].seen = advance(then.rule, then.seen, time_of(then.seen) + elapsed);
  }
  return !bill.judge() && std::ranges::none_of(bill.charges, &Charge::starts);
}

}  // namespace penstock::store::redis
