#include "store/memory/entry.hpp"

#include <algorithm>

namespace penstock::store::memory {
namespace {

using algorithms::BucketState;
using algorithms::CellState;
using algorithms::CounterState;
using algorithms::MarkState;
using algorithms::WindowState;

constexpr std::uint64_t low_20_bits = (std::uint64_t{1} << 20) - 1;
constexpr std::uint64_t low_44_bits = (std::uint64_t{1} << 44) - 1;

double ratio(std::int64_t part, std::int64_t whole) {
  return whole <= 0 ? 0 : std::clamp(static_cast<double>(part) / static_cast<double>(whole), 0.0, 1.0);
}

}  // namespace

void Entry::release() {
  if (kind_ >= logged) {
    delete log();
    delete holds();
    kind_ = bucket;
    second_ = 0;
  }
}

void Entry::pack(Kind kind, Instant at, std::int64_t first, std::int64_t second, std::int64_t third) {
  release();
  kind_ = kind;
  at_ = at;
  first_ = static_cast<std::uint64_t>(first) & low_44_bits;
  second_ = second;
  third_high_ = static_cast<std::uint64_t>(third) >> 20 & low_20_bits;
  third_low_ = static_cast<std::uint64_t>(third) & low_20_bits;
}

void Entry::set(std::unique_ptr<algorithms::SlidingLog> log) {
  pack(logged, {}, 0, 0);
  log_ = log.release();
}

void Entry::set(std::unique_ptr<algorithms::HoldSet> holds) {
  pack(held, {}, 0, 0);
  holds_ = holds.release();
}

void Entry::set(const algorithms::State& state, Micros length) {
  if (const auto* level = std::get_if<BucketState>(&state)) {
    pack(bucket, level->at, level->whole, level->part, level->drain);
  } else if (const auto* period = std::get_if<WindowState>(&state)) {
    pack(window, period->at, period->used, unix_micros(period->ends_at));
  } else if (const auto* counts = std::get_if<CounterState>(&state)) {
    pack(counter, counts->at, counts->current, counts->previous, ceil_millis(length));
  } else if (const auto* standing = std::get_if<MarkState>(&state)) {
    pack(mark, standing->at, standing->offences, unix_micros(standing->until));
  } else if (const auto* throttle = std::get_if<CellState>(&state)) {
    pack(cell, throttle->at, 0, throttle->ahead_ns);
  }
}

void Entry::set_standing(Instant expires_at, std::uint32_t fullness) {
  expires_at_ms_ = static_cast<std::uint64_t>(ceil_millis(expires_at.time_since_epoch())) & low_44_bits;
  fullness_ = fullness & full;
}

algorithms::State Entry::state() const {
  const auto first = static_cast<std::int64_t>(first_);
  switch (kind_) {
    case window:
      return WindowState{at_, first, from_unix_micros(second_)};
    case counter:
      return CounterState{at_, first, second_};
    case mark:
      return MarkState{at_, first, from_unix_micros(second_)};
    case cell:
      return CellState{at_, second_};
    default:
      return BucketState{at_, first, second_, third()};
  }
}

algorithms::State Entry::read(const Charge& charge, Instant now) const {
  if (kind_ == logged) {
    return log_->read(charge.rule.capacity, now, charge.cost);
  }
  return kind_ == held ? holds_->read(charge.rule, now) : advance(charge.rule, state(), now);
}

void Entry::write(const algorithms::Rule& rule, const algorithms::State& next, const Addition& addition) {
  Instant expires = expiry(rule, next);
  if (!std::holds_alternative<algorithms::LogState>(next)) {
    set(next, rule.window);
  } else if (keeps_holds(rule.algorithm)) {
    if (kind_ != held) {
      set(std::make_unique<algorithms::HoldSet>());
    }
    holds_->open({expires, addition.hold_id}, addition.cost, time_of(next));
    expires = std::max(expires, expires_at());
  } else {
    if (kind_ != logged) {
      set(std::make_unique<algorithms::SlidingLog>(rule.window));
    }
    log_->append(time_of(next), addition.cost, addition.max_log_entries);
  }
  const std::int64_t used = std::min(load(rule, next), rule.capacity);
  set_standing(expires, used == 0 ? 0
                                  : static_cast<std::uint32_t>(
                                        algorithms::divide_up(algorithms::Wide{used} * full, rule.capacity)));
}

double Entry::used_share(Instant now) const {
  double left = now < expires_at() ? 1 : 0;
  if (kind_ == bucket || kind_ == cell) {
    left = ratio((expires_at() - now).count(), (expires_at() - at_).count());
  } else if (kind_ == counter) {
    const algorithms::Rule rule{.window = counter_window()};
    left = ratio(load(rule, advance(rule, state(), now)), load(rule, state()));
  } else if (kind_ == logged) {
    left = ratio(log_->used_at(now), log_->used_at(log_->entries().back().at));
  }
  return left * ratio(fullness_, full);
}

}  // namespace penstock::store::memory
