#include "store/bill.hpp"

#include <bitset>

namespace penstock::store {

void Bill::clear() {
  charges.clear();
  text.clear();
  dry_run = false;
  max_delay.reset();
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
  std::bitset<256> refused;
  for (Charge& charge : charges) {
    charge.fits = charge.counted && algorithms::fits(charge.rule, charge.seen, demand(charge));
    const bool excused = !charge.counted && charge.group == 0 && charge.on_store_error != FailureMode::deny;
    if (!charge.fits && !excused) {
      refused[charge.group] = true;
    }
  }
  for (Charge& charge : charges) {
    charge.taken = charge.counted && !refused[0] && !refused[charge.group];
  }
  return !refused[0];
}

void Bill::fail(Failure why) {
  failure = why;
  for (Charge& charge : charges) {
    charge.counted = false;
    charge.fits = false;
    charge.taken = false;
  }
}

}  // namespace penstock::store
