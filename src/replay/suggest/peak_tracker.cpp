#include "replay/suggest/peak_tracker.hpp"

#include <algorithm>

namespace penstock::replay {
namespace {

// Charges one request to a sliding counter that refuses nothing, and returns its load.
std::int64_t charge(algorithms::State& state, Micros window, Instant time) {
  const algorithms::Rule rule{.algorithm = Algorithm::sliding_counter,
                              .count = algorithms::max_count,
                              .window = window,
                              .capacity = algorithms::max_count};
  const algorithms::Definition& counter = of(rule);
  state = counter.add(rule, counter.advance(rule, state, time), 1);
  return load(rule, state);
}

}  // namespace

std::optional<SubjectId> PeakTracker::add(PolicyKind kind, std::string_view subject, Instant time) {
  const std::uint64_t hash = hasher_(subject).low;
  PolicyEntries& policy = policies_.at(kind);
  auto found = policy.by_hash.find(hash);
  if (found == policy.by_hash.end()) {
    if (entry_count_ == max_entries_) {
      return std::nullopt;
    }
    ++entry_count_;
    const auto [id, is_new] = ids_.try_emplace(hash, static_cast<SubjectId>(subjects_.size()));
    if (is_new) {
      subjects_.emplace_back(subject);
    }
    found = policy.by_hash.emplace(hash, &policy.entries.emplace_back(Entry{.subject = id->second})).first;
  }
  Entry& entry = *found->second;
  for (const Window window : {short_window, hour_window}) {
    const std::int64_t used =
        charge(entry.state.at(window), policy_templates.at(kind).length_of(window), time);
    entry.peak.at(window) = std::max(entry.peak.at(window), used);
  }
  return entry.subject;
}

std::optional<SubjectId> PeakTracker::find(std::string_view subject) const {
  const auto found = ids_.find(hasher_(subject).low);
  return found == ids_.end() ? std::nullopt : std::optional{found->second};
}

bool TotalTracker::add(Instant time) {
  std::int64_t total = 0;
  if (capacity_.algorithm == Algorithm::sliding_log) {
    const Instant at = std::max(time, log_.entries().back().at);
    log_.append(at, 1, algorithms::default_max_log_entries);
    total = log_.used_at(at);
  } else {
    total = charge(counter_, capacity_.window, time);
  }
  peak_ = std::max(peak_, total);
  return total > capacity_.count;
}

}  // namespace penstock::replay
