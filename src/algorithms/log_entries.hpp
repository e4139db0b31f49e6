#pragma once

#include <span>
#include <vector>

#include "algorithms/rule.hpp"

// A sliding log as the memory store keeps it.
namespace penstock::algorithms {

// Bounds the entries of one log, never its count. A charge to a full log joins the newest entry and
// renews its time, so that entry counts for longer and the limit still holds.
inline constexpr std::size_t default_max_log_entries = 1'000'000;

// All that one decision needs of a log, however long the log is.
struct LogSummary {
  Instant at{};
  std::int64_t used = 0;
  Instant rises_at{};  // When `remaining` next rises. Set if used > 0.
  Instant fits_at{};   // When the cost that was asked about fits. Set if it can, but does not yet.
};

// The charges of one subject. A read searches from the oldest entry, so its cost depends on the expired
// entries, not the live ones.
class LogEntries {
 public:
  struct Entry {
    Instant at;
    std::uint64_t total;  // Of all costs up to and including this entry's. Wraps.
  };

  explicit LogEntries(Micros window) : window_(window) {}

  [[nodiscard]] LogSummary read(std::int64_t capacity, Instant now, std::int64_t cost) const;
  [[nodiscard]] std::int64_t used_at(Instant now) const;

  // Requires that `at` is not before the newest entry.
  void append(Instant at, std::int64_t cost, std::size_t max_entries);

  // Lowers the first entry that is not older than `charged_at`, unless that time has left the window.
  void give_back(Instant charged_at, std::int64_t amount, Instant now);

  // Takes `amount` off the newest entries, as far as they still count.
  void credit(std::int64_t amount, Instant now);

  // The memory that the log takes, and how much more a charge at `at` would make it take.
  [[nodiscard]] std::int64_t bytes() const {
    return static_cast<std::int64_t>(sizeof(*this) + entries_.capacity() * sizeof(Entry));
  }
  [[nodiscard]] std::int64_t growth_at(Instant at, std::size_t max_entries) const;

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
