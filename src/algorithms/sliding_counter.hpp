#pragma once

#include "algorithms/defaults.hpp"

namespace penstock::algorithms {

// This window's count, plus the part of the previous one's that a window ending now would still cover.
struct SlidingCounter : Defaults<SlidingCounter> {
  static constexpr Description description{
      .id = Algorithm::sliding_counter, .name = "sliding_counter", .key_code = "sc", .value_letter = 'c'};

  struct State {
    Instant at{};
    std::int64_t current = 0;  // The count of the window that holds `at`.
    std::int64_t previous = 0;
    std::chrono::milliseconds window{};  // Only eviction reads this, since it has no rule. Redis omits it.
  };

  static Micros time_left(const Rule& rule, const State& state) {
    return rule.window - state.at.time_since_epoch() % rule.window;
  }

  static State advance(const Rule& rule, State state, Instant now) {
    if (now <= state.at) {
      return state;
    }
    const Instant ends_at = state.at + time_left(rule, state);
    if (now >= ends_at) {
      state.previous = now < ends_at + rule.window ? state.current : 0;
      state.current = 0;
    }
    state.at = now;
    return state;
  }

  static std::int64_t load(const Rule& rule, const State& state) {
    return state.current +
           divide_up(Wide{state.previous} * time_left(rule, state).count(), rule.window.count());
  }

  static State add(const Rule& rule, State state, std::int64_t cost) {
    state.current += cost;
    state.window = std::chrono::ceil<std::chrono::milliseconds>(rule.window);
    return state;
  }

  static Micros wait_until(const Rule& rule, const State& state, std::int64_t target) {
    if (load(rule, state) <= target) {
      return Micros::zero();
    }
    // How much of a window may be left, rounded down, for `count` to weigh no more than `room`.
    const auto may_be_left = [&](std::int64_t count, std::int64_t room) {
      return Micros{divide_down(Wide{room} * rule.window.count(), count)};
    };
    if (state.current <= target) {
      return time_left(rule, state) - may_be_left(state.previous, target - state.current);
    }
    return time_left(rule, state) + rule.window - may_be_left(state.current, target);
  }

  static State give_back(const Rule& rule, State state, std::int64_t amount, Instant charged_at) {
    const Instant starts_at = state.at + time_left(rule, state) - rule.window;
    if (charged_at >= starts_at - rule.window) {
      std::int64_t& count = charged_at >= starts_at ? state.current : state.previous;
      count = std::max<std::int64_t>(count - amount, 0);
    }
    return state;
  }

  static double share_left(const State& state, Instant now, Instant /*expires_at*/) {
    const Rule rule{.window = state.window};
    return ratio(load(rule, advance(rule, state, now)), load(rule, state));
  }

  // The count, plus what the previous window's weight loses in two microseconds less than a window.
  static std::int64_t peak_per_window(const Rule& rule) {
    return rule.count + divide_down(Wide{rule.count} * (rule.window.count() - 2), rule.window.count());
  }

  static Micros charge_lifetime(const Rule& rule) { return 2 * rule.window; }

  static void encode(std::string& out, const State& state) {
    append_instant(out, state.at);
    append_big_endian(out, state.current, 7);
    append_big_endian(out, state.previous, 7);
  }

  static std::optional<State> decode(ByteReader& bytes) {
    return State{.at = bytes.instant(), .current = bytes.big_endian(7), .previous = bytes.big_endian(7)};
  }

  static void encode_for_snapshot(std::string& out, const State& state) {
    encode(out, state);
    append_big_endian(out, Micros{state.window}.count(), 6);
  }

  static std::optional<State> decode_from_snapshot(ByteReader& bytes) {
    State state = decode(bytes).value_or(State{});
    state.window = std::chrono::ceil<std::chrono::milliseconds>(Micros{bytes.big_endian(6)});
    return state.window > Micros::zero() ? std::optional{state} : std::nullopt;
  }
};

}  // namespace penstock::algorithms
