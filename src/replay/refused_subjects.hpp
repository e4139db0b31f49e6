#pragma once

#include <boost/json/object.hpp>

#include "base/sketch.hpp"
#include "engine/worker.hpp"

namespace penstock::replay {

// Up to this many refused subjects, their counts are exact.
inline constexpr std::size_t max_tracked_subjects = 200'000;

// Counts the refusals of the most refused subjects, in all and by limit. The limits' policy set must outlive
// it.
class RefusedSubjects {
 public:
  explicit RefusedSubjects(std::size_t capacity = max_tracked_subjects)
      : capacity_(capacity), sketch_(capacity) {}

  // Counts a refused check under the limit that binds, and that limit's subject.
  void add(const engine::Job& job);
  void add(const store::LimitRequest& limit, Instant time);

  // Returns `count`, `exact`, and `top`, which lists up to `most` subjects.
  [[nodiscard]] boost::json::object describe(std::size_t most) const;

  // Likewise, for the subjects that count higher here than in `opposite`, by the difference.
  [[nodiscard]] boost::json::object describe_net(const RefusedSubjects& opposite, std::size_t most) const;

 private:
  struct LimitCount {
    std::string_view policy;
    std::string_view limit;
    std::int64_t refused = 0;
  };

  std::vector<LimitCount>& add_subject(std::string_view subject, Instant time);
  [[nodiscard]] boost::json::object describe_items(std::span<const TopKSketch::Item> items, std::size_t count,
                                                   bool exact) const;

  std::size_t capacity_;
  TopKSketch sketch_;
  KeyedHasher hasher_;
  // By the subject's hash. It has every subject of the sketch, and up to twice the sketch's capacity in all.
  boost::unordered_flat_map<std::uint64_t, std::vector<LimitCount>> limits_;
};

}  // namespace penstock::replay
