#pragma once

#include "replay/suggest/limits.hpp"

// Finds and names the subjects that a suggestion refuses.
namespace penstock::replay {

// A set of subjects, in one bit for each.
class SubjectSet {
 public:
  void add(SubjectId subject) {
    members_.resize(std::max<std::size_t>(members_.size(), subject + 1));
    size_ += members_[subject] ? 0U : 1U;
    members_[subject] = true;
  }

  [[nodiscard]] bool has(SubjectId subject) const { return subject < members_.size() && members_[subject]; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::vector<bool> members_;
  std::size_t size_ = 0;
};

// Adds each subject whose peak is above some limit's count.
void add_outliers(SubjectSet& refused, const PeakTracker& tracker,
                  const std::vector<SuggestedPolicy>& policies);

// Comment lines for up to `max_outliers` of `refused`, those furthest above a limit first. A subject that is
// above no limit is put down to `other_cause`.
std::string describe_outliers(const SubjectSet& refused, const PeakTracker& tracker,
                              const std::vector<SuggestedPolicy>& policies, std::string_view other_cause);

}  // namespace penstock::replay
