#pragma once

#include <boost/json/array.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <map>

#include "algorithms/log_entries.hpp"
#include "store/transaction.hpp"

namespace penstock::replay {

// Runs each limit by itself under every algorithm, at its own rate.
class Comparison {
 public:
  // Takes a Charge that has a time, whatever its verdict.
  void add(const store::Transaction& transaction);

  // Returns one entry for each limit and each rate that overrides give it.
  [[nodiscard]] boost::json::array describe() const;

 private:
  // One subject under one algorithm.
  struct Track {
    algorithms::State state;
    algorithms::LogEntries
        passed;  // When each request went on to the app. For the sliding log, that is its state.
  };

  struct Subject {
    std::vector<Track> tracks;
    Instant expires_at;
  };

  struct Row {
    algorithms::Rule rule;
    std::int64_t checks = 0;
    std::vector<std::int64_t> allowed;  // By algorithm, as is `peak`.
    std::vector<std::int64_t> peak;
    std::int64_t wrongly_allowed = 0;
    std::int64_t wrongly_refused = 0;
  };

  struct ByLowHalf {
    using is_avalanching = void;
    std::size_t operator()(const Hash128& key) const { return key.low; }
  };

  void add_limit(const store::LimitRequest& limit, Instant now);
  Subject& subject_of(std::string_view key, const algorithms::Rule& rule, Instant now);

  std::map<std::tuple<std::string_view, std::string_view, Micros, std::int64_t, std::int64_t>, Row> rows_;
  KeyedHasher hasher_;
  boost::unordered_flat_map<Hash128, Subject, ByLowHalf> subjects_;
  std::size_t next_pruning_ = 0;
};

}  // namespace penstock::replay
