#include "store/memory/entry.hpp"

#include <algorithm>
#include <cmath>

namespace penstock::store::memory {
namespace {

using algorithms::BucketState;
using algorithms::CellState;
using algorithms::CounterState;
using algorithms::WindowState;

double ratio(std::int64_t part, std::int64_t whole) {
  return whole <= 0 ? 0 : std::clamp(static_cast<double>(part) / static_cast<double>(whole), 0.0, 1.0);
}

}  // namespace

algorithms::State Entry::read(const Charge& charge, Instant now) const {
  if (const auto* bucket = std::get_if<BucketState>(&held)) {
    return advance(charge.rule, *bucket, now);
  }
  if (const auto* window = std::get_if<WindowState>(&held)) {
    return advance(charge.rule, *window, now);
  }
  if (const auto* counter = std::get_if<Counter>(&held)) {
    return advance(charge.rule, counter->state, now);
  }
  if (const auto* mark = std::get_if<algorithms::MarkState>(&held)) {
    return advance(charge.rule, *mark, now);
  }
  if (const auto* cell = std::get_if<CellState>(&held)) {
    return advance(charge.rule, *cell, now);
  }
  if (const auto* holds = std::get_if<Holds>(&held)) {
    return (*holds)->read(charge.rule, now);
  }
  return std::get<Log>(held)->read(charge.rule.capacity, now, charge.cost);
}

void Entry::write(const algorithms::Rule& rule, const algorithms::State& next, const Addition& addition) {
  Instant expires = expiry(rule, next);
  if (const auto* bucket = std::get_if<BucketState>(&next)) {
    held = *bucket;
  } else if (const auto* window = std::get_if<WindowState>(&next)) {
    held = *window;
  } else if (const auto* counter = std::get_if<CounterState>(&next)) {
    held = Counter{.state = *counter, .window = rule.window};
  } else if (const auto* mark = std::get_if<algorithms::MarkState>(&next)) {
    held = *mark;
  } else if (const auto* cell = std::get_if<CellState>(&next)) {
    held = *cell;
  } else if (keeps_holds(rule.algorithm)) {
    if (!std::holds_alternative<Holds>(held)) {
      held = std::make_unique<algorithms::HoldSet>();
    }
    std::get<Holds>(held)->open({expires, addition.hold_id}, addition.cost, time_of(next));
    expires = std::max(expires, expires_at());
  } else {
    if (!std::holds_alternative<Log>(held)) {
      held = std::make_unique<algorithms::SlidingLog>(rule.window);
    }
    std::get<Log>(held)->append(time_of(next), addition.cost, addition.max_log_entries);
  }
  expires_at_ms = static_cast<std::uint64_t>(ceil_millis(expires.time_since_epoch())) & latest_ms;
  fullness = static_cast<std::uint32_t>(std::ceil(ratio(load(rule, next), rule.capacity) * full)) & full;
}

double Entry::used_share(Instant now) const {
  double left = now < expires_at() ? 1 : 0;
  if (const auto* bucket = std::get_if<BucketState>(&held)) {
    left = ratio((expires_at() - now).count(), (expires_at() - bucket->at).count());
  } else if (const auto* counter = std::get_if<Counter>(&held)) {
    const algorithms::Rule rule{.window = counter->window};
    left = ratio(load(rule, advance(rule, counter->state, now)), load(rule, counter->state));
  } else if (const auto* cell = std::get_if<CellState>(&held)) {
    left = ratio(advance({}, *cell, now).ahead_ns, cell->ahead_ns);
  } else if (const auto* log = std::get_if<Log>(&held)) {
    left = ratio((*log)->used_at(now), (*log)->used_at((*log)->entries().back().at));
  }
  return left * ratio(static_cast<std::int64_t>(fullness), full);
}

}  // namespace penstock::store::memory
