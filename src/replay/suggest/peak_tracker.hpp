#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <string>

#include "algorithms/definition.hpp"
#include "algorithms/log_entries.hpp"
#include "base/crypto.hpp"
#include "replay/suggest/policies.hpp"

namespace penstock::replay {

// Subjects are numbered from 0, in the order in which they first came.
using SubjectId = std::uint32_t;

// Tracks each subject's peak request rate under each policy. It counts with the sliding counter's own
// arithmetic, so such a limit refuses a subject exactly if the subject's peak is above the limit's count.
class PeakTracker {
 public:
  // A subject takes one entry for each policy that it meets.
  static constexpr std::size_t default_max_entries = 20'000'000;

  struct Entry {
    SubjectId subject;
    WindowCounts peak{};
    std::array<algorithms::State, 2> state{};  // By Window.
  };

  explicit PeakTracker(std::size_t max_entries = default_max_entries) : max_entries_(max_entries) {}

  // Counts a request. Returns nothing if it needs a new entry and the tracker is full.
  std::optional<SubjectId> add(PolicyKind kind, std::string_view subject, Instant time);

  [[nodiscard]] std::optional<SubjectId> find(std::string_view subject) const;
  [[nodiscard]] const std::deque<std::string>& subjects() const { return subjects_; }  // By SubjectId.
  [[nodiscard]] const std::deque<Entry>& entries(PolicyKind kind) const { return policies_.at(kind).entries; }

 private:
  struct PolicyEntries {
    std::deque<Entry> entries;
    boost::unordered_flat_map<std::uint64_t, Entry*> by_hash;
  };

  std::size_t max_entries_;
  std::size_t entry_count_ = 0;
  KeyedHasher hasher_;
  std::deque<std::string> subjects_;
  boost::unordered_flat_map<std::uint64_t, SubjectId> ids_;  // By the subject's hash.
  std::array<PolicyEntries, policy_templates.size()> policies_;
};

// Tracks the peak of all traffic together, as a sliding log or a sliding counter would count it.
class TotalTracker {
 public:
  explicit TotalTracker(const algorithms::Rule& capacity) : capacity_(capacity), log_(capacity.window) {}

  // Counts a request, and returns whether the traffic is then above the capacity.
  bool add(Instant time);

  [[nodiscard]] std::int64_t peak() const { return peak_; }
  [[nodiscard]] bool was_overloaded() const { return peak_ > capacity_.count; }

 private:
  algorithms::Rule capacity_;
  algorithms::LogEntries log_;
  algorithms::State counter_{};
  std::int64_t peak_ = 0;
};

}  // namespace penstock::replay
