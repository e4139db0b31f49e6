#include "algorithms/hold_set.hpp"

namespace penstock::algorithms {

LogState HoldSet::read(const Rule& rule, Instant now) const {
  LogState state{.at = now};
  auto live = costs_.upper_bound({now, UINT64_MAX});
  if (rule.algorithm == Algorithm::held) {
    for (std::size_t summed = 1; live != costs_.end(); ++live, ++summed) {
      state.used += live->second;
      if (summed == max_summed_holds || state.used >= max_debt) {
        return {.at = now, .used = max_debt};
      }
    }
    return state;
  }
  state.used = std::ssize(costs_) - std::distance(costs_.begin(), live);
  if (state.used > 0 && rule.capacity > 0) {
    state.rises_at = state.fits_at =
        std::next(live, std::max<std::int64_t>(state.used - rule.capacity, 0))->first.first;
  }
  return state;
}

void HoldSet::open(const Key& key, std::int64_t cost, Instant now) {
  costs_.erase(costs_.begin(), costs_.upper_bound({now, UINT64_MAX}));
  costs_[key] = cost;
}

}  // namespace penstock::algorithms
