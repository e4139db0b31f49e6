#include "replay/suggest/limits.hpp"

#include <algorithm>

namespace penstock::replay {
namespace {

// With fewer subjects, the median may itself be an attacker's.
constexpr std::size_t min_subjects_for_median = 10;

// A subject that logs in this many times as often as the median one is taken to be guessing.
constexpr std::int64_t guessing_factor = 10;

// Rounds up to two significant digits.
std::int64_t rounded_up(std::int64_t count) {
  std::int64_t unit = 1;
  while (count > 100 * unit) {
    unit *= 10;
  }
  return (count + unit - 1) / unit * unit;
}

// The peaks of one policy's subjects, highest first.
class Ranking {
 public:
  Ranking(const PeakTracker& tracker, PolicyKind kind) : kind_(kind) {
    for (const Window window : {short_window, hour_window}) {
      std::ranges::transform(tracker.entries(kind), std::back_inserter(peaks_.at(window)),
                             [&](const PeakTracker::Entry& entry) { return entry.peak.at(window); });
      std::ranges::sort(peaks_.at(window), std::greater{});
    }
  }

  [[nodiscard]] std::size_t size() const { return peaks_[short_window].size(); }

  [[nodiscard]] std::int64_t peak_at(Window window, std::size_t rank) const {
    return rank < size() ? peaks_.at(window)[rank] : 0;
  }

  [[nodiscard]] std::size_t count_above(Window window, std::int64_t peak) const {
    const std::vector<std::int64_t>& peaks = peaks_.at(window);
    return static_cast<std::size_t>(std::ranges::lower_bound(peaks, peak, std::greater{}) - peaks.begin());
  }

  // Fits limits to all subjects but the `rank` highest in each window.
  [[nodiscard]] SuggestedPolicy fit(std::size_t rank, std::int64_t headroom, bool hourly) const {
    const auto limit_for = [&](Window window, std::int64_t minimum) {
      const std::int64_t baseline = peak_at(window, rank);
      const std::int64_t wanted = baseline + (baseline * headroom + million - 1) / million;
      return SuggestedLimit{.window = window,
                            .count = rounded_up(std::max(wanted, minimum)),
                            .baseline = baseline,
                            .above_baseline = count_above(window, baseline),
                            .is_minimum = wanted < minimum};
    };
    const SuggestedLimit peak = limit_for(short_window, policy_templates.at(kind_).min_count);
    SuggestedPolicy policy{.kind = kind_, .subjects = size(), .limits = {peak}};
    // At 60 times the minute's count, an hourly limit would add nothing.
    if (const SuggestedLimit sustained = limit_for(hour_window, min_bursts_per_hour * peak.count);
        hourly && sustained.count < 60 * peak.count) {
      policy.limits.push_back(sustained);
    }
    return policy;
  }

 private:
  PolicyKind kind_;
  std::array<std::vector<std::int64_t>, 2> peaks_;  // By Window.
};

// Counts the subjects that are above some baseline. Headroom and minimums only lower that number.
std::size_t count_above_baselines(const PeakTracker& tracker, const std::vector<SuggestedPolicy>& policies) {
  std::vector<bool> above(tracker.subjects().size());
  for (const SuggestedPolicy& policy : policies) {
    for (const SuggestedLimit& limit : policy.limits) {
      for (const PeakTracker::Entry& entry : tracker.entries(policy.kind)) {
        if (entry.peak.at(limit.window) > limit.baseline) {
          above[entry.subject] = true;
        }
      }
    }
  }
  return static_cast<std::size_t>(std::count(above.begin(), above.end(), true));
}

// Few subjects log in, so a percentile of them would fit the limit to an attacker.
SuggestedPolicy fit_logins(const Ranking& logins, const LimitGoals& goals) {
  const std::int64_t median =
      logins.size() < min_subjects_for_median ? 0 : logins.peak_at(short_window, logins.size() / 2);
  const std::size_t guessers =
      logins.count_above(short_window, std::max(plausible_logins, guessing_factor * median));
  return logins.fit(goals.share == million ? 0 : std::min(guessers, max_outliers / 2), goals.headroom, false);
}

}  // namespace

std::vector<SuggestedPolicy> choose_limits(const PeakTracker& tracker, const LimitGoals& goals) {
  std::vector<Ranking> rankings;
  for (const PolicyKind kind : {default_kind, static_kind, perimeter_kind}) {
    if (kind == default_kind || !tracker.entries(kind).empty()) {
      rankings.emplace_back(tracker, kind);
    }
  }
  // Each limit sets aside the same fraction of its policy's subjects: `rank` in `subjects`.
  const std::size_t subjects = std::max<std::size_t>(tracker.subjects().size(), 1);
  const auto fit_all = [&](std::size_t rank) {
    std::vector<SuggestedPolicy> policies;
    std::ranges::transform(rankings, std::back_inserter(policies), [&](const Ranking& ranking) {
      return ranking.fit(rank * ranking.size() / subjects, goals.headroom, goals.hourly);
    });
    return policies;
  };
  // A binary search finds the highest rank that keeps to the share. Rank 0 refuses nobody.
  const std::size_t max_refused = std::min(goals.max_refused(subjects), max_outliers / 2);
  std::size_t fits = 0;
  for (std::size_t too_high = max_refused + 1; too_high - fits > 1;) {
    const std::size_t middle = fits + (too_high - fits) / 2;
    (count_above_baselines(tracker, fit_all(middle)) <= max_refused ? fits : too_high) = middle;
  }
  std::vector<SuggestedPolicy> policies = fit_all(fits);
  if (!tracker.entries(login_kind).empty()) {
    policies.push_back(fit_logins(Ranking(tracker, login_kind), goals));
  }
  return policies;
}

}  // namespace penstock::replay
