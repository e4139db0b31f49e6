#pragma once

#include <memory>
#include <type_traits>

#include "algorithms/hold_set.hpp"
#include "algorithms/state.hpp"
#include "base/crypto.hpp"
#include "store/bill.hpp"

namespace penstock::store::memory {

// One key's state, with what the store needs to expire and evict it without knowing its rule. A table
// moves entries as bytes, so an entry does not free its log or its holds until release() is called.
class Entry {
 public:
  static constexpr std::uint32_t full = (1U << 20) - 1;

  // All zeros: an empty slot.
  Entry() = default;

  // It keeps 96 bits of the key.
  explicit Entry(const Hash128& key)
      : low_(key.low), high_(static_cast<std::uint32_t>(key.high)), kind_(bucket) {}

  [[nodiscard]] bool is_empty() const { return kind_ == empty; }
  [[nodiscard]] Hash128 key() const { return {.low = low_, .high = high_}; }
  [[nodiscard]] bool has_key(const Hash128& key) const {
    return low_ == key.low && high_ == static_cast<std::uint32_t>(key.high);
  }

  [[nodiscard]] Instant expires_at() const { return Instant{std::chrono::milliseconds{expires_at_ms_}}; }
  [[nodiscard]] std::uint32_t fullness() const { return fullness_; }  // Of its limit, at its last charge.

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

  // What it holds: a log, or holds, or else a state as it was written, with a sliding counter's window.
  [[nodiscard]] algorithms::SlidingLog* log() const { return kind_ == logged ? log_ : nullptr; }
  [[nodiscard]] algorithms::HoldSet* holds() const { return kind_ == held ? holds_ : nullptr; }
  [[nodiscard]] algorithms::State state() const;
  [[nodiscard]] Micros counter_window() const { return std::chrono::milliseconds{third()}; }

  void set(std::unique_ptr<algorithms::SlidingLog> log);
  void set(std::unique_ptr<algorithms::HoldSet> holds);
  void set(const algorithms::State& state, Micros length);
  void set_standing(Instant expires_at, std::uint32_t fullness);

  void release();

 private:
  enum Kind : std::uint8_t { empty, bucket, window, counter, mark, cell, logged, held };

  // A number of 40 bits, which lies in two words' spare room.
  [[nodiscard]] std::int64_t third() const {
    return static_cast<std::int64_t>(std::uint64_t{third_high_} << 20 | std::uint64_t{third_low_});
  }

  void pack(Kind kind, Instant at, std::int64_t first, std::int64_t second, std::int64_t third = 0);

  std::uint64_t low_ = 0;
  std::uint32_t high_ = 0;
  std::uint32_t fullness_ : 20 = 0;
  Kind kind_ : 4 = empty;
  std::uint64_t expires_at_ms_ : 44 = 0;
  std::uint64_t third_high_ : 20 = 0;
  Instant at_;
  std::uint64_t first_ : 44 = 0;
  std::uint64_t third_low_ : 20 = 0;
  union {
    std::int64_t second_ = 0;
    algorithms::SlidingLog* log_;
    algorithms::HoldSet* holds_;
  };
};

static_assert(sizeof(Entry) == 48 && std::is_trivially_copyable_v<Entry>);
static_assert(algorithms::max_debt < (std::int64_t{1} << 44) &&
              algorithms::max_count < (std::int64_t{1} << 40));

}  // namespace penstock::store::memory
