#include "algorithms/rule.hpp"

#include "algorithms/cell.hpp"

namespace penstock::algorithms {

Period period_at(const Rule& rule, Instant now) {
  if (rule.calendar) {
    return rule.calendar->period_at(now);
  }
  const Instant start = now - now.time_since_epoch() % rule.window;
  return {.starts_at = start, .ends_at = start + rule.window};
}

std::int64_t peak_per_window(const Rule& rule) {
  // What comes back, rounded down, in a window that is `short_by` microseconds short.
  const auto regained = [&](std::int64_t short_by) {
    return static_cast<std::int64_t>(Wide{rule.count} * (rule.window.count() - short_by) /
                                     rule.window.count());
  };
  switch (rule.algorithm) {
    case Algorithm::token_bucket:
    case Algorithm::leaky_bucket:
      return rule.capacity + regained(1);
    case Algorithm::fixed_window:
      return 2 * rule.count;
    case Algorithm::sliding_counter:
      return rule.count + regained(2);
    default:
      return rule.count;
  }
}

Rule share_of(Rule rule, std::int64_t instances) {
  rule.capacity = divide_up(rule.capacity, instances);
  rule.count =
      rule.algorithm == Algorithm::cell
          ? std::min(cell_span_ns(rule, instances), max_cell_ns / std::max<std::int64_t>(rule.capacity, 1))
          : divide_up(rule.count, instances);
  return rule;
}

}  // namespace penstock::algorithms
