#pragma once

#include <memory>
#include <variant>

#include "algorithms/hold_set.hpp"
#include "algorithms/state.hpp"
#include "base/crypto.hpp"
#include "store/bill.hpp"

namespace penstock::store::memory {

// One key's state, with what the store needs to expire and evict it without knowing its rule.
struct Entry {
  struct Counter {
    algorithms::CounterState state;
    Micros window;
  };
  using Log = std::unique_ptr<algorithms::SlidingLog>;
  using Holds = std::unique_ptr<algorithms::HoldSet>;
  using Held = std::variant<algorithms::BucketState, algorithms::WindowState, Counter, Log,
                            algorithms::MarkState, Holds, algorithms::CellState>;

  static constexpr std::uint32_t full = (1U << 20) - 1;
  static constexpr std::uint64_t latest_ms = (std::uint64_t{1} << 44) - 1;

  Hash128 key;
  Held held{};
  std::uint64_t expires_at_ms : 44 = 0;
  std::uint64_t fullness : 20 = 0;  // Of its limit, at its last charge.

  [[nodiscard]] Instant expires_at() const { return Instant{std::chrono::milliseconds{expires_at_ms}}; }

  [[nodiscard]] algorithms::State read(const Charge& charge, Instant now) const;

  // What a log or a set of holds needs beyond a summary.
  struct Addition {
    std::int64_t cost;
    std::uint64_t hold_id;
    std::size_t max_log_entries;
  };

  // Takes a state that follows from read(), or from a fresh one.
  void write(const algorithms::Rule& rule, const algorithms::State& next, const Addition& addition);

  // The part of its limit that is in use, from 0 to 1.
  [[nodiscard]] double used_share(Instant now) const;
};

static_assert(sizeof(Entry) <= 64);

}  // namespace penstock::store::memory
