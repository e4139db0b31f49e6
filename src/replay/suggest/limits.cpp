#include "replay/suggest/limits.hpp"

#include <algorithm>

namespace penstock::replay {
namespace {

// A subject that logs in this many times as often as the median one is taken to be guessing.
constexpr std::int64_t guessing_factor = 10;

// So is a subject that logs in more often than this, since in a distributed attack the median is a bot's.
constexpr std::int64_t max_guessing_threshold = 2 * plausible_logins;

// A peak is far above the rest if it is over `far_factor` times the peak `far_distance` places below it.
constexpr std::int64_t far_factor = 5;
constexpr std::size_t far_distance = 5;

// By Window, how many of a policy's highest peaks are set aside.
using Ranks = std::array<std::size_t, 2>;

// Rounds up to two significant digits.
std::int64_t rounded_up(std::int64_t count) {
  std::int64_t unit = 1;
  while (count > 100 * unit) {
    unit *= 10;
  }
  return (count + unit - 1) / unit * unit;
}

// The lowest count that a policy's limit may have. The hour's needs the policy to have its short limit.
std::int64_t minimum_of(const SuggestedPolicy& policy, Window window) {
  return window == short_window ? policy_templates.at(policy.kind).min_count
                                : min_bursts_per_hour * policy.limits.front().count;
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

  // Counts the subjects that are far above the rest and above `minimum`. They are at most a tenth, or one.
  [[nodiscard]] std::size_t count_far(Window window, std::int64_t minimum) const {
    const std::size_t most = size() < 2 ? 0 : std::max<std::size_t>(size() / 10, 1);
    std::size_t count = std::min(most, count_above(window, minimum));
    while (count > 0 && peak_at(window, count - 1) <=
                            far_factor * peak_at(window, std::min(count - 1 + far_distance, most))) {
      --count;
    }
    return count;
  }

  // Fits limits to all subjects but those that `ranks` sets aside.
  [[nodiscard]] SuggestedPolicy fit(Ranks ranks, std::int64_t headroom, bool hourly) const {
    SuggestedPolicy policy{.kind = kind_, .subjects = size()};
    const auto limit_for = [&](Window window) {
      const std::int64_t minimum = minimum_of(policy, window);
      const std::int64_t baseline = peak_at(window, ranks.at(window));
      const std::int64_t wanted = baseline + (baseline * headroom + million - 1) / million;
      if (const std::size_t far = count_far(window, minimum); !policy.skew && far > ranks.at(window)) {
        policy.skew = {
            .window = window, .peak = baseline, .far_subjects = far, .rest_peak = peak_at(window, far)};
      }
      return SuggestedLimit{.window = window,
                            .count = rounded_up(std::max(wanted, minimum)),
                            .baseline = baseline,
                            .above_baseline = count_above(window, baseline),
                            .is_minimum = wanted < minimum};
    };
    const SuggestedLimit peak = limit_for(short_window);
    policy.limits.push_back(peak);
    if (hourly) {
      // At 60 times the minute's count, an hourly limit would add nothing.
      const SuggestedLimit sustained = limit_for(hour_window);
      if (sustained.count < 60 * peak.count) {
        policy.limits.push_back(sustained);
      }
    }
    return policy;
  }

 private:
  PolicyKind kind_;
  std::array<std::vector<std::int64_t>, 2> peaks_;  // By Window.
};

// Counts the subjects that are above some limit's `level`, which is its baseline or its count.
std::size_t count_subjects_above(const PeakTracker& tracker, const std::vector<SuggestedPolicy>& policies,
                                 std::int64_t SuggestedLimit::* level) {
  std::vector<bool> above(tracker.subjects().size());
  for (const SuggestedPolicy& policy : policies) {
    for (const SuggestedLimit& limit : policy.limits) {
      for (const PeakTracker::Entry& entry : tracker.entries(policy.kind)) {
        if (entry.peak.at(limit.window) > limit.*level) {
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
  const std::size_t guessers = logins.count_above(
      short_window, std::clamp(guessing_factor * median, plausible_logins, max_guessing_threshold));
  const std::size_t rank = goals.share == million ? 0 : std::min(guessers, max_outliers / 2);
  SuggestedPolicy policy = logins.fit({rank, rank}, goals.headroom, false);
  policy.skew.reset();  // A high login limit has a warning of its own.
  return policy;
}

// Finds the highest rank up to `most` that `fits` accepts, by binary search. `least` is known to fit.
template <typename Fits>
std::size_t highest_rank(std::size_t least, std::size_t most, Fits fits) {
  while (least < most) {
    const std::size_t middle = most - (most - least) / 2;
    if (fits(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

}  // namespace

std::vector<SuggestedPolicy> choose_limits(const PeakTracker& tracker, const LimitGoals& goals) {
  std::vector<Ranking> rankings;
  for (const PolicyKind kind : {default_kind, static_kind, perimeter_kind}) {
    if (kind == default_kind || !tracker.entries(kind).empty()) {
      rankings.emplace_back(tracker, kind);
    }
  }
  const auto fit_all = [&](const std::vector<Ranks>& ranks) {
    std::vector<SuggestedPolicy> policies;
    std::ranges::transform(
        rankings, ranks, std::back_inserter(policies),
        [&](const Ranking& ranking, Ranks own) { return ranking.fit(own, goals.headroom, goals.hourly); });
    return policies;
  };
  const std::size_t subjects = std::max<std::size_t>(tracker.subjects().size(), 1);
  const std::size_t max_refused = std::min(goals.max_refused(subjects), max_outliers / 2);

  // First each limit sets aside the same fraction of its policy's subjects: `rank` in `subjects`.
  const auto in_proportion = [&](std::size_t rank) {
    std::vector<Ranks> ranks;
    std::ranges::transform(rankings, std::back_inserter(ranks), [&](const Ranking& ranking) {
      const std::size_t own = rank * ranking.size() / subjects;
      return Ranks{own, own};
    });
    return ranks;
  };
  std::vector<Ranks> ranks = in_proportion(highest_rank(0, max_refused, [&](std::size_t rank) {
    return count_subjects_above(tracker, fit_all(in_proportion(rank)), &SuggestedLimit::baseline) <=
           max_refused;
  }));

  // That fraction rounds down, to nobody in a small policy, and headroom and minimums spare many of those set
  // aside. The share that is left unused goes to the limits that rest on subjects far above the rest.
  for (const Window window : {short_window, hour_window}) {
    for (std::size_t i = 0; i < rankings.size(); ++i) {
      const std::size_t far = rankings[i].count_far(window, minimum_of(fit_all(ranks)[i], window));
      ranks[i].at(window) = highest_rank(ranks[i].at(window), far, [&](std::size_t rank) {
        std::vector<Ranks> tried = ranks;
        tried[i].at(window) = rank;
        return count_subjects_above(tracker, fit_all(tried), &SuggestedLimit::count) <= max_refused;
      });
    }
  }
  std::vector<SuggestedPolicy> policies = fit_all(ranks);
  if (!tracker.entries(login_kind).empty()) {
    policies.push_back(fit_logins(Ranking(tracker, login_kind), goals));
  }
  return policies;
}

}  // namespace penstock::replay
