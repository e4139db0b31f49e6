#include "replay/comparison.hpp"

#include <boost/json/value.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <map>

#include "policy/rate.hpp"

namespace penstock::replay {
namespace {

namespace bj = boost::json;
using algorithms::Algorithm;
using algorithms::Rule;
using algorithms::SlidingLog;

constexpr std::size_t algorithm_count = 5;
constexpr auto exact = static_cast<std::size_t>(Algorithm::sliding_log);
constexpr auto estimate = static_cast<std::size_t>(Algorithm::sliding_counter);

// Another algorithm has room for the rate's count: as its burst, or in its queue.
Rule rule_as(const Rule& own, Algorithm algorithm) {
  return algorithm == own.algorithm
             ? own
             : Rule{.algorithm = algorithm, .count = own.count, .window = own.window, .capacity = own.count};
}

// One subject under one algorithm.
struct Track {
  algorithms::State state;
  SlidingLog passed;  // When each request went on to the app. For the sliding log, that is its state.
};

struct Subject {
  std::vector<Track> tracks;
  Instant matters_until;
};

struct Row {
  Rule rule;
  std::int64_t checks = 0;
  std::array<std::int64_t, algorithm_count> allowed{};
  std::array<std::int64_t, algorithm_count> peak{};
  std::int64_t wrongly_allowed = 0;
  std::int64_t wrongly_refused = 0;
};

struct ByLowHalf {
  using is_avalanching = void;
  std::size_t operator()(const Hash128& key) const { return key.low; }
};

}  // namespace

class Comparison::Impl {
 public:
  void add(const store::Bill& bill, const store::Charge& charge, Instant now) {
    Row& row =
        rows[{charge.policy, charge.name, charge.rule.window, charge.rule.count, charge.rule.capacity}];
    row.rule = charge.rule;
    ++row.checks;
    Subject& subject = subject_of(bill.key(charge), charge.rule, now);
    std::array<bool, algorithm_count> admits{};
    for (std::size_t i = 0; i < algorithm_count; ++i) {
      const Rule rule = rule_as(charge.rule, static_cast<Algorithm>(i));
      Track& track = subject.tracks[i];
      const algorithms::State seen =
          i == exact ? track.passed.read(rule.capacity, now, charge.cost) : advance(rule, track.state, now);
      admits.at(i) = fits(rule, seen, {.cost = charge.cost});
      row.allowed.at(i) += admits.at(i) ? 1 : 0;
      if (admits.at(i) && !charge.peek) {
        const Instant passes_at =
            std::max(time_of(seen) + delay(rule, seen), track.passed.entries().back().at);
        track.state = algorithms::add(rule, seen, charge.cost);
        track.passed.append(passes_at, charge.cost, algorithms::default_max_log_entries);
        row.peak.at(i) = std::max(row.peak.at(i), track.passed.used_at(passes_at));
        subject.matters_until =
            std::max({subject.matters_until, passes_at + rule.window, expiry(rule, track.state)});
      }
    }
    row.wrongly_allowed += admits[estimate] && !admits[exact] ? 1 : 0;
    row.wrongly_refused += !admits[estimate] && admits[exact] ? 1 : 0;
  }

  std::map<std::tuple<std::string_view, std::string_view, Micros, std::int64_t, std::int64_t>, Row> rows;

 private:
  Subject& subject_of(std::string_view key, const Rule& rule, Instant now) {
    if (subjects_.size() >= next_pruning_) {
      erase_if(subjects_, [&](const auto& entry) { return entry.second.matters_until < now; });
      next_pruning_ = 2 * subjects_.size() + 1024;
    }
    Subject& subject = subjects_[hasher_(key)];
    for (std::size_t i = subject.tracks.size(); i < algorithm_count; ++i) {
      subject.tracks.push_back(
          {fresh(rule_as(rule, static_cast<Algorithm>(i)), now), SlidingLog(rule.window)});
    }
    return subject;
  }

  KeyedHasher hasher_;
  boost::unordered_flat_map<Hash128, Subject, ByLowHalf> subjects_;
  std::size_t next_pruning_ = 0;
};

Comparison::Comparison() : impl_(std::make_unique<Impl>()) {}
Comparison::~Comparison() = default;

void Comparison::add(const store::Bill& bill) {
  for (const store::Charge& charge : bill.charges) {
    if (is_rate(charge.rule.algorithm) && !bill.dry_run) {
      impl_->add(bill, charge, bill.time.value_or(Instant{}));
    }
  }
}

bj::array Comparison::describe() const {
  bj::array limits;
  for (const auto& [key, row] : impl_->rows) {
    bj::array results;
    for (std::size_t i = 0; i < algorithm_count; ++i) {
      results.push_back({{"algorithm", algorithms::algorithm_names.at(i)},
                         {"allowed", row.allowed.at(i)},
                         {"refused", row.checks - row.allowed.at(i)},
                         {"peak", row.peak.at(i)}});
    }
    limits.push_back(
        {{"policy", std::get<0>(key)},
         {"limit", std::get<1>(key)},
         {"algorithm", to_string(row.rule.algorithm)},
         {"rate", policy::format_rate(row.rule)},
         {"count", row.rule.count},
         {"checks", row.checks},
         {"results", std::move(results)},
         {"counter_error",
          {{"wrongly_allowed", row.wrongly_allowed}, {"wrongly_refused", row.wrongly_refused}}}});
  }
  return limits;
}

}  // namespace penstock::replay
