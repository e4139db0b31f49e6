#pragma once

#include <span>
#include <vector>

#include "algorithms/rule.hpp"

// Every admitted charge, each counting for exactly one window. See state.hpp for the verbs.
namespace penstock::algorithms {

// Bounds the entries of one log, never its count. A charge to a full log joins the newest entry and
// renews its time, so that entry counts for longer and the limit still holds.
inline constexpr std::size_t default_max_log_entries = 1'000'000;

// All that one decision needs of a log, however long the log is.
struct LogState {
  Instant at{};
  std::int64_t used = 0;
  Instant rises_at{};  // When `remaining` next rises. Set if used > 0.
  Instant fits_at{};   // When the cost that was asked about fits. Set if it can, but does not yet.
};

// A summary cannot see entries leave, so this is right only before `rises_at`.
constexpr LogState advance(const Rule& /*rule*/, LogState state, Instant now) {
  state.at = std::max(state.at, now);
  return state;
}

constexpr std::int64_t load(const Rule& /*rule*/, const LogState& state) { return state.used; }

constexpr LogState add(const Rule& rule, LogState state, std::int64_t cost) {
  if (state.used == 0 || state.at + rule.window < state.rises_at) {
    state.rises_at = state.at + rule.window;
  }
  state.used += cost;
  return state;
}

// The entries themselves. Reading takes a search that starts at the oldest, so its cost follows the
// entries that have left, not those that are held.
class SlidingLog {
 public:
  struct Entry {
    Instant at;
    std::uint64_t total;  // Of all costs up to and including this entry's. Wraps.
  };

  explicit SlidingLog(Micros window) : window_(window) {}

  [[nodiscard]] LogState read(std::int64_t capacity, Instant now, std::int64_t cost) const;
  [[nodiscard]] std::int64_t used_at(Instant now) const;

  // Requires that `at` is not before the newest entry.
  void append(Instant at, std::int64_t cost, std::size_t max_entries);

  // Lowers the first entry that is not older than `charged_at`, unless that time has left the window.
  void give_back(Instant charged_at, std::int64_t amount, Instant now);

  // Takes `amount` off the newest entries, as far as they still count.
  void credit(std::int64_t amount, Instant now);

  [[nodiscard]] Micros window() const { return window_; }

  // Oldest first. The first is not a charge: it carries the total from before the others.
  [[nodiscard]] std::span<const Entry> entries() const { return std::span(entries_).subspan(base_); }

 private:
  // The index of the newest entry that no longer counts.
  [[nodiscard]] std::size_t base_at(Instant now) const;

  Micros window_;
  std::vector<Entry> entries_{Entry{}};
  std::size_t base_ = 0;
};

}  // namespace penstock::algorithms
