#include "store/bill.hpp"

#include <algorithm>
#include <bitset>

namespace penstock::store {

using algorithms::Algorithm;

namespace {

// A refusal starts a limit's block, unless it only peeks, the cost can never fit, or open holds alone are to
// blame.
void start_blocks(std::span<Charge> charges) {
  const auto too_high = [](const Charge& charge) {
    return charge.group == 0 && is_limit(charge.rule.algorithm) && charge.cost > charge.rule.capacity;
  };
  for (std::size_t i = 2; i < charges.size(); ++i) {
    const Charge& limit = charges[i - 2];
    const Charge& held = charges[i - 1];
    Charge& block = charges[i];
    block.starts =
        block.rule.algorithm == Algorithm::block && block.fits && held.counted && limit.counted &&
        !limit.peek &&
        load(limit.rule, limit.seen) - load(held.rule, held.seen) + limit.cost > limit.rule.capacity &&
        std::ranges::none_of(charges, too_high);
  }
}

}  // namespace

algorithms::State Charge::after() const {
  if (starts) {
    return start_block(rule, std::get<algorithms::MarkState>(seen), block_steps);
  }
  return taken && !peek ? add(rule, seen, cost) : seen;
}

void Bill::begin_part_of(const Bill& whole) {
  clear();
  purpose = whole.purpose;
  dry_run = whole.dry_run;
  holding = whole.holding;
  hold_id = whole.hold_id;
  max_delay = whole.max_delay;
  time = whole.time;
}

bool Bill::writes(const Charge& charge) const {
  const Algorithm algorithm = charge.rule.algorithm;
  return algorithm == Algorithm::block
             ? charge.starts
             : charge.taken && !charge.peek && (algorithm != Algorithm::held || holding);
}

std::size_t Bill::record_of(const Charge& charge) const {
  const std::string_view owner = key(charge).substr(0, key(charge).find('}') + 1);
  const auto record = std::ranges::find_if(charges, [&](const Charge& other) {
    return other.rule.algorithm == Algorithm::hold && key(other).starts_with(owner);
  });
  return static_cast<std::size_t>(record - charges.begin());
}

void Bill::clear() {
  charges.clear();
  text.clear();
  purpose = Purpose::charge;
  dry_run = only_asks = holding = must_ask = foreseen = amended = false;
  hold_id = {};
  ticket.clear();
  seal = 0;
  sealed = Sealed::no;
  max_delay.reset();
  answer_by.reset();
  time.reset();
  decided_at.reset();
  failure = Failure::none;
}

Charge& Bill::copy_charge(const Bill& from, const Charge& charge) {
  Charge& copy = charges.emplace_back(charge);
  copy.key_offset = static_cast<std::uint32_t>(text.size());
  text += from.key(charge);
  return copy;
}

std::string_view Bill::subject(const Charge& charge) const {
  const std::string_view whole = key(charge);
  const std::size_t start = whole.find('{') + 1;
  return whole.substr(start, whole.find('}', start) - start);
}

bool Bill::judge() {
  if (charges.size() == 1 && charges[0].counted && charges[0].group == 0) {  // The usual bill.
    Charge& only = charges[0];
    only.fits = algorithms::fits(only.rule, only.seen, demand(only));
    only.taken = only.fits && only.barred_for <= Micros::zero();
    only.starts = false;
    return only.taken;
  }
  std::bitset<256> refused;
  for (Charge& charge : charges) {
    charge.fits = charge.counted && algorithms::fits(charge.rule, charge.seen, demand(charge));
    const bool excused = !charge.counted && charge.group == 0 && charge.on_store_error != FailureMode::deny;
    if ((!charge.fits && !excused) || charge.barred_for > Micros::zero()) {
      refused[charge.group] = true;
    }
  }
  for (Charge& charge : charges) {
    charge.taken = charge.counted && !refused[0] && !refused[charge.group];
    charge.starts = false;
  }
  // A check that an operator has barred only looks.
  if (refused[0] && std::ranges::all_of(
                        charges, [](const Charge& charge) { return charge.barred_for == Micros::zero(); })) {
    start_blocks(charges);
  }
  return !refused[0];
}

void Bill::fail(Failure why) {
  failure = why;
  for (Charge& charge : charges) {
    charge.counted = false;
    charge.fits = false;
    charge.taken = false;
    charge.starts = false;
  }
}

}  // namespace penstock::store
