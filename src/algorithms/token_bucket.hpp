#pragma once

#include "algorithms/defaults.hpp"

namespace penstock::algorithms {

// A level that each charge raises, and that drains steadily.
struct TokenBucket : Defaults<TokenBucket> {
  static constexpr Description description{.id = Algorithm::token_bucket,
                                           .name = "token_bucket",
                                           .key_code = "tb",
                                           .value_letter = 'b',
                                           .capacity_key = CapacityKey::burst};

  // The level is `whole + part / window`, with the window in microseconds.
  struct State {
    Instant at{};
    std::int64_t part = 0;
    std::int64_t whole = 0;
    std::int64_t drain = 0;  // What drains in one window: the rule's count at the last charge.
  };

  // The level times the window, which falls by `drain` each microsecond.
  static Wide scaled_level(const Rule& rule, const State& state) {
    return Wide{state.whole} * rule.window.count() + state.part;
  }

  static State fresh(const Rule& /*rule*/, Instant now) { return {.at = now}; }

  static State advance(const Rule& rule, State state, Instant now) {
    if (now <= state.at) {
      return state;
    }
    const Wide level = scaled_level(rule, state) - Wide{(now - state.at).count()} * state.drain;
    if (level <= 0) {
      return {.at = now, .drain = state.drain};
    }
    const std::int64_t whole = divide_down(level, rule.window.count());
    const auto part = static_cast<std::int64_t>(level - Wide{whole} * rule.window.count());
    return {.at = now, .part = part, .whole = whole, .drain = state.drain};
  }

  static std::int64_t load(const Rule& /*rule*/, const State& state) {
    return state.whole + (state.part > 0 ? 1 : 0);
  }

  static State add(const Rule& rule, State state, std::int64_t cost) {
    state.whole += cost;
    state.drain = rule.count;
    return state;
  }

  static Micros wait_until(const Rule& rule, const State& state, std::int64_t target) {
    const Wide excess = scaled_level(rule, state) - Wide{target} * rule.window.count();
    return Micros{excess <= 0 ? 0 : divide_up(excess, state.drain)};
  }

  static State give_back(const Rule& rule, State state, std::int64_t amount, Instant charged_at) {
    // The charge lay within the capacity, so once that much has drained, none of it is left to return.
    const Wide drained =
        Wide{std::max<std::int64_t>((state.at - charged_at).count(), 0)} * rule.count / rule.window.count();
    amount = static_cast<std::int64_t>(std::clamp<Wide>(rule.capacity - drained, 0, amount));
    state.part = state.whole < amount ? 0 : state.part;
    state.whole = std::max<std::int64_t>(state.whole - amount, 0);
    return state;
  }

  static double share_left(const State& state, Instant now, Instant expires_at) {
    return ratio((expires_at - now).count(), (expires_at - state.at).count());
  }

  // The burst, and what drains in one microsecond less than a window.
  static std::int64_t peak_per_window(const Rule& rule) {
    return rule.capacity + divide_down(Wide{rule.count} * (rule.window.count() - 1), rule.window.count());
  }

  static std::int64_t debt_ceiling(const Rule& rule) {
    const Wide drainable = Wide{max_drain_time.count()} * rule.count / rule.window.count();
    return static_cast<std::int64_t>(std::min<Wide>(drainable, max_debt));
  }

  static Micros charge_lifetime(const Rule& /*rule*/) { return max_drain_time; }

  static void encode(std::string& out, const State& state) {
    append_instant(out, state.at);
    append_big_endian(out, state.whole, 7);
    append_big_endian(out, state.part, 6);
    append_big_endian(out, state.drain, 5);
  }

  static std::optional<State> decode(ByteReader& bytes) {
    State state{.at = bytes.instant(), .whole = bytes.big_endian(7)};
    state.part = bytes.big_endian(6);
    state.drain = bytes.big_endian(5);
    const bool drains = state.drain > 0 || (state.whole == 0 && state.part == 0);
    return drains ? std::optional{state} : std::nullopt;
  }
};

}  // namespace penstock::algorithms
