#pragma once

#include "algorithms/defaults.hpp"
#include "algorithms/log_entries.hpp"

namespace penstock::algorithms {

// Every admitted charge counts for exactly one window. A store keeps the charges, as in log_entries.hpp, and
// these functions work on its summary of them.
struct SlidingLog : Defaults<SlidingLog> {
  static constexpr Description description{.id = Algorithm::sliding_log,
                                           .name = "sliding_log",
                                           .key_code = "sl",
                                           .value_letter = 'l',
                                           .storage = Storage::log};

  using State = LogSummary;

  // A summary cannot see entries leave, so the result is right only before `rises_at`.
  static State advance(const Rule& /*rule*/, State state, Instant now) {
    state.at = std::max(state.at, now);
    return state;
  }

  static std::int64_t load(const Rule& /*rule*/, const State& state) { return state.used; }

  static State add(const Rule& rule, State state, std::int64_t cost) {
    if (state.used == 0 || state.at + rule.window < state.rises_at) {
      state.rises_at = state.at + rule.window;
    }
    state.used += cost;
    return state;
  }

  // A summary knows this wait only for the cost that the store was asked about.
  static Micros wait_until(const Rule& /*rule*/, const State& state, std::int64_t target) {
    return state.used <= target ? Micros::zero() : std::max(state.fits_at - state.at, Micros::zero());
  }

  static Remaining remaining(const Rule& rule, const State& state) {
    const std::int64_t used = std::min(state.used, rule.capacity);
    return {.count = rule.capacity - used,
            .reset_after = used == 0 ? Micros::zero() : std::max(state.rises_at - state.at, Micros::zero())};
  }

  static Instant expiry(const Rule& rule, const State& state) { return state.at + rule.window; }

  // A store gives a charge back to the entries themselves.
  static State give_back(const Rule& /*rule*/, State state, std::int64_t /*amount*/, Instant /*charged_at*/) {
    return state;
  }

  static std::int64_t peak_per_window(const Rule& rule) { return rule.count; }

  // A summary is never stored. Redis's script sends it in this form.
  static void encode(std::string& out, const State& state) {
    append_instant(out, state.at);
    append_big_endian(out, state.used, 7);
    append_instant(out, state.rises_at);
    append_instant(out, state.fits_at);
  }

  static std::optional<State> decode(ByteReader& bytes) {
    return State{bytes.instant(), bytes.big_endian(7), bytes.instant(), bytes.instant()};
  }
};

}  // namespace penstock::algorithms
