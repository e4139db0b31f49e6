#include "replay/suggest/outliers.hpp"

#include <fmt/core.h>

#include <map>

#include "base/text.hpp"
#include "replay/suggest/policy_file.hpp"

namespace penstock::replay {
namespace {

// A subject's value has up to 128 bytes, and each may be shown as four characters.
constexpr std::size_t max_subject_text = 640;

struct Outlier {
  SubjectId subject = 0;
  double excess = 0;  // The highest ratio of a peak to its limit.
  std::string causes{};
};

// Calls `visit` for each peak that is above its limit's count.
template <typename Visit>
void for_each_excess(const PeakTracker& tracker, const std::vector<SuggestedPolicy>& policies, Visit visit) {
  for (const SuggestedPolicy& policy : policies) {
    for (const SuggestedLimit& limit : policy.limits) {
      for (const PeakTracker::Entry& entry : tracker.entries(policy.kind)) {
        if (const std::int64_t peak = entry.peak.at(limit.window); peak > limit.count) {
          visit(entry.subject, policy.kind, limit, peak);
        }
      }
    }
  }
}

}  // namespace

void add_outliers(SubjectSet& refused, const PeakTracker& tracker,
                  const std::vector<SuggestedPolicy>& policies) {
  for_each_excess(tracker, policies, [&](SubjectId subject, const auto&...) { refused.add(subject); });
}

std::string describe_outliers(const SubjectSet& refused, const PeakTracker& tracker,
                              const std::vector<SuggestedPolicy>& policies, std::string_view other_cause) {
  if (refused.size() == 0) {
    return "";
  }
  std::map<SubjectId, Outlier> by_subject;
  const auto add_cause = [&](SubjectId subject, PolicyKind kind, const SuggestedLimit& limit,
                             std::int64_t peak) {
    if (refused.has(subject)) {
      Outlier& outlier = by_subject.try_emplace(subject, Outlier{.subject = subject}).first->second;
      outlier.excess = std::max(outlier.excess, static_cast<double>(peak) / static_cast<double>(limit.count));
      outlier.causes += fmt::format("{}{}: {}", outlier.causes.empty() ? "" : ", ",
                                    full_name(kind, limit.window), rate_text(peak, kind, limit.window));
    }
  };
  for_each_excess(tracker, policies, add_cause);
  for (SubjectId subject = 0; subject < tracker.subjects().size() && by_subject.size() < max_outliers;
       ++subject) {
    if (refused.has(subject)) {
      by_subject.try_emplace(subject, Outlier{.subject = subject, .causes = std::string(other_cause)});
    }
  }
  std::vector<Outlier> outliers;
  std::ranges::transform(by_subject, std::back_inserter(outliers),
                         [](const auto& pair) { return pair.second; });
  std::ranges::stable_sort(outliers, std::greater{}, &Outlier::excess);
  std::string text = "\n# The subjects that it refuses, with the limit and the most that each sent:\n";
  for (const Outlier& outlier : outliers) {
    text += fmt::format("#   {:<30} {}\n", printable(tracker.subjects()[outlier.subject], max_subject_text),
                        outlier.causes);
  }
  if (refused.size() > outliers.size()) {
    text +=
        fmt::format("#   and {} more: {}\n",
                    with_commas(static_cast<std::int64_t>(refused.size() - outliers.size())), other_cause);
  }
  return text;
}

}  // namespace penstock::replay
