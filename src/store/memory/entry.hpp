#pragma once

#include <memory>
#include <variant>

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
  using Held = std::variant<algorithms::BucketState, algorithms::WindowState, Counter, Log>;

  static constexpr std::uint32_t full = (1U << 20) - 1;
  static constexpr std::uint64_t latest_ms = (std::uint64_t{1} << 44) - 1;

  Hash128 key;
  Held held{};
  std::uint64_t expires_at_ms : 44 = 0;
  std::uint64_t fullness : 20 = 0;  // Of its limit, at its last charge.

  [[nodiscard]] Instant expires_at() const { return Instant{std::chrono::milliseconds{expires_at_ms}}; }

  [[nodiscard]] algorithms::State read(const Charge& charge, Instant now) const;

  // Takes a charge whose `seen` came from read(), or is fresh.
  void write(const Charge& charge, std::size_t max_log_entries);

  // The part of its limit that is in use, from 0 to 1.
  [[nodiscard]] double used_share(Instant now) const;
};

static_assert(sizeof(Entry) <= 64);

}  // namespace penstock::store::memory
