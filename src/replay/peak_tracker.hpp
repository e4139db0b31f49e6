#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <string>

#include "algorithms/log_entries.hpp"
#include "base/crypto.hpp"
#include "base/time.hpp"

namespace penstock::replay {

// Tracks each subject's peak request rate.
class PeakTracker {
 public:
  static constexpr std::size_t max_subjects = 20'000'000;

  // The first two slide. The hour is the clock's, so that it takes no memory for each request.
  static constexpr std::array<Micros, 3> windows{std::chrono::seconds{10}, std::chrono::minutes{1},
                                                 std::chrono::hours{1}};

  struct Subject {
    std::string name;
    std::array<std::int64_t, windows.size()> current{};
    std::array<std::int64_t, windows.size()> peak{};
    Instant hour{};
    bool sent_during_overload = false;  // The subject sent a request while total traffic was over capacity.
  };

  explicit PeakTracker(const std::optional<algorithms::Rule>& capacity);

  // Times must not go back. Returns false if there are too many subjects.
  bool add(std::string_view name, Instant time);

  [[nodiscard]] const std::deque<Subject>& subjects() const { return subjects_; }

  // The peak of total traffic in one capacity window.
  [[nodiscard]] std::int64_t total_peak() const { return total_peak_; }

 private:
  struct Visit {
    Instant time;
    Subject* subject;
  };

  KeyedHasher hasher_;
  std::deque<Subject> subjects_;
  boost::unordered_flat_map<std::uint64_t, Subject*> by_hash_;
  std::array<std::deque<Visit>, 2> recent_;
  std::int64_t capacity_ = 0;
  std::optional<algorithms::LogEntries> total_;
  std::int64_t total_peak_ = 0;
};

}  // namespace penstock::replay
