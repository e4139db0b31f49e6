#include "algorithms/settle.hpp"

#include <algorithm>

namespace penstock::algorithms {

std::int64_t debt_ceiling(const Rule& rule) {
  const Wide drainable = Wide{max_drain_time.count()} * rule.count / rule.window.count();
  return is_bucket(rule.algorithm) ? static_cast<std::int64_t>(std::min<Wide>(drainable, max_debt))
                                   : max_debt;
}

std::int64_t recordable(const Rule& rule, const State& state, std::int64_t extra) {
  return std::clamp<std::int64_t>(debt_ceiling(rule) - load(rule, state), 0, extra);
}

State give_back(const Rule& rule, const State& state, std::int64_t amount, Instant charged_at) {
  const auto lower = [&](std::int64_t& count) { count = std::max<std::int64_t>(count - amount, 0); };
  State next = state;
  if (auto* bucket = std::get_if<BucketState>(&next)) {
    // The charge lay within the capacity, so once that much has drained, none of it is left to return.
    const Wide drained =
        Wide{std::max<std::int64_t>((bucket->at - charged_at).count(), 0)} * rule.count / rule.window.count();
    amount = static_cast<std::int64_t>(std::clamp<Wide>(rule.capacity - drained, 0, amount));
    bucket->part = bucket->whole < amount ? 0 : bucket->part;
    lower(bucket->whole);
    return next;
  }
  if (auto* cell = std::get_if<CellState>(&next)) {
    cell->ahead_ns = std::max<std::int64_t>(cell->ahead_ns - cell_span_ns(rule, amount), 0);
    return next;
  }
  const Instant period = period_at(rule, time_of(state)).starts_at;
  if (auto* window = std::get_if<WindowState>(&next); window != nullptr && charged_at >= period) {
    lower(window->used);
  } else if (auto* counter = std::get_if<CounterState>(&next);
             counter != nullptr && charged_at >= period - rule.window) {
    lower(charged_at >= period ? counter->current : counter->previous);
  }
  return next;
}

}  // namespace penstock::algorithms
