#pragma once

#include "replay/suggest/peak_tracker.hpp"

// Chooses the counts of a suggestion from the subjects' peaks.
namespace penstock::replay {

// Shares and headroom are in millionths.
inline constexpr std::int64_t million = 1'000'000;

// The limits never stop more subjects than this, so that the file can name them all.
inline constexpr std::size_t max_outliers = 10'000;

// More logins than this in the login policy's window are not one person's.
inline constexpr std::int64_t plausible_logins = 30;

// An hourly limit is at least this many times the minute's, so that a subject can come back within the hour.
inline constexpr std::int64_t min_bursts_per_hour = 5;

// With fewer subjects, the median login rate says little.
inline constexpr std::size_t min_subjects_for_median = 10;

struct SuggestedLimit {
  Window window = short_window;
  std::int64_t count = 1;
  std::int64_t baseline = 0;       // The highest peak among the subjects that the limit was fitted to.
  std::size_t above_baseline = 0;  // How many subjects had a higher peak.
  bool is_minimum = false;         // The baseline and the headroom came to less than `count`.
};

// A policy's numbers rest on a subject far above the rest, which the share had no room to set aside.
struct Skew {
  Window window;
  std::int64_t peak;         // That subject's.
  std::size_t far_subjects;  // How many are far above the rest.
  std::int64_t rest_peak;    // The highest peak among the rest.
};

struct SuggestedPolicy {
  PolicyKind kind;
  std::size_t subjects = 0;
  std::vector<SuggestedLimit> limits{};
  std::optional<Skew> skew{};
};

struct LimitGoals {
  std::int64_t share;     // Of the subjects, to leave untouched.
  std::int64_t headroom;  // To add to each baseline.
  bool hourly;            // The log supports hourly limits.

  // How many of these subjects the share allows to be refused, rounded down.
  [[nodiscard]] std::size_t max_refused(std::size_t subjects) const {
    return subjects * static_cast<std::size_t>(million - share) / million;
  }
};

// Returns the default policy, and each other one that some request met. The login policy stops those who
// guess passwords whatever the share, unless that is 100%. The others keep to the share together.
std::vector<SuggestedPolicy> choose_limits(const PeakTracker& tracker, const LimitGoals& goals);

}  // namespace penstock::replay
