#include "replay/peak_tracker.hpp"

#include <algorithm>
#include <utility>

namespace penstock::replay {

PeakTracker::PeakTracker(const std::optional<algorithms::Rule>& capacity) {
  if (capacity) {
    capacity_ = capacity->count;
    total_.emplace(capacity->window);
  }
}

bool PeakTracker::add(std::string_view name, Instant time) {
  Subject*& known = by_hash_[hasher_(name).low];
  if (known == nullptr) {
    known = &subjects_.emplace_back(Subject{.name = std::string(name)});
  }
  Subject& subject = *known;
  for (std::size_t i = 0; i < recent_.size(); ++i) {
    for (std::deque<Visit>& visits = recent_.at(i);
         !visits.empty() && time - visits.front().time >= windows.at(i); visits.pop_front()) {
      --visits.front().subject->current.at(i);
    }
    recent_.at(i).push_back({time, &subject});
  }
  if (const Instant hour = std::chrono::floor<std::chrono::hours>(time);
      std::exchange(subject.hour, hour) != hour) {
    subject.current.back() = 0;
  }
  for (std::size_t i = 0; i < windows.size(); ++i) {
    subject.peak.at(i) = std::max(subject.peak.at(i), ++subject.current.at(i));
  }
  if (total_) {
    total_->append(time, 1, algorithms::default_max_log_entries);
    const std::int64_t total = total_->used_at(time);
    total_peak_ = std::max(total_peak_, total);
    subject.sent_during_overload = subject.sent_during_overload || total > capacity_;
  }
  return subjects_.size() <= max_subjects;
}

}  // namespace penstock::replay
