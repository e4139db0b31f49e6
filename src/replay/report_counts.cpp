#include "replay/report_counts.hpp"

#include <fmt/core.h>

#include <boost/json/value.hpp>

#include "base/text.hpp"

namespace penstock::replay {
namespace {

namespace bj = boost::json;
using namespace std::chrono_literals;

constexpr std::int64_t max_steps = 300;

// Each is a multiple of the one before, so that steps can be merged.
std::int64_t step_after(std::int64_t step_us) {
  constexpr std::array<std::int64_t, 12> seconds{2,    10,   30,   60,     120,    600,
                                                 1800, 3600, 7200, 21'600, 86'400, 604'800};
  const auto* const next = std::ranges::upper_bound(seconds, step_us / 1'000'000);
  return next == seconds.end() ? 2 * step_us : *next * 1'000'000;
}

// A fixed window of whole seconds does not care when in a second a request came.
bool depends_on_fractions(const algorithms::Rule& rule) {
  return rule.algorithm != Algorithm::fixed_window || rule.window % 1s != 0s;
}

}  // namespace

void Timeline::add(Instant time, bool allowed) {
  const std::int64_t at = unix_micros(time);
  if (last_ == nullptr || at < last_->first || at >= last_->first + step_us_) {
    steps_[at - at % step_us_];
    while ((steps_.rbegin()->first - steps_.begin()->first) / step_us_ >= max_steps) {
      step_us_ = step_after(step_us_);
      for (const auto& [start, counts] : std::exchange(steps_, {})) {
        Counts& merged = steps_[start - start % step_us_];
        merged = {merged[0] + counts[0], merged[1] + counts[1]};
      }
    }
    last_ = &*steps_.find(at - at % step_us_);
  }
  ++last_->second[allowed ? 0 : 1];
}

bj::object Timeline::describe() const {
  bj::array allowed;
  bj::array refused;
  const std::int64_t first = steps_.empty() ? 0 : steps_.begin()->first;
  for (const auto& [start, counts] : steps_) {
    allowed.resize(static_cast<std::size_t>((start - first) / step_us_), 0);
    refused.resize(allowed.size(), 0);
    allowed.emplace_back(counts[0]);
    refused.emplace_back(counts[1]);
  }
  return {{"start_ms", first / 1000},
          {"step_ms", step_us_ / 1000},
          {"allowed", std::move(allowed)},
          {"refused", std::move(refused)}};
}

ReportCounts::ReportCounts(const policy::PolicySet& set)
    : set_(set), policies_(set.policies.size()), routes_(set.routes.all().size() + 1) {
  for (std::size_t i = 0; i < set.policies.size(); ++i) {
    for (const policy::Limit& limit : set.policies[i].limits) {
      limits_[limit.name.data()].policy = &policies_[i];
    }
  }
}

ReportCounts::LimitCounts& ReportCounts::counts_of(const store::LimitRequest& limit) {
  const auto found = limits_.find(limit.name.data());
  return found != limits_.end() ? found->second : inline_limits_;
}

void ReportCounts::add(const engine::Job& job, const policy::Route* route) {
  const bool admitted = job.verdict.allowed();
  ++(admitted ? allowed : refused);
  timeline_.add(job.transaction().time.value_or(Instant{}), admitted);
  Counts& by_route =
      route != nullptr ? routes_[static_cast<std::size_t>(route - set_.routes.all().data())] : routes_.back();
  ++by_route.checks;
  by_route.refused += admitted ? 0 : 1;
  const Counts* policy = nullptr;
  bool all_allowed = admitted;
  for (std::size_t i = 0; i < job.outcome().limits.size(); ++i) {
    const store::LimitRequest& limit = job.transaction().limits[i];
    LimitCounts& entry = counts_of(limit);
    ++entry.counts.checks;
    if (std::exchange(policy, entry.policy) != entry.policy) {
      ++entry.policy->checks;
    }
    entry.needs_fractions =
        entry.needs_fractions || (limit.rule.window <= 10s && depends_on_fractions(limit.rule));
    all_allowed = all_allowed && job.outcome().limits[i].allowed;
  }
  if (!all_allowed) {
    add_refusals(job);
  }
}

void ReportCounts::add_refusals(const engine::Job& job) {
  const Instant time = job.transaction().time.value_or(Instant{});
  const Counts* policy = nullptr;
  bool in_shadow = false;
  for (const engine::LimitVerdict& line : job.verdict.limits) {
    if (!line.admits()) {
      LimitCounts& entry = counts_of(*line.request);
      ++entry.counts.refused;
      if (std::exchange(policy, entry.policy) != entry.policy) {
        ++entry.policy->refused;
      }
      if (!line.request->enforced() && !std::exchange(in_shadow, true)) {
        shadow_subjects_.add(*line.request, time);
      }
    }
  }
  if (!job.verdict.allowed()) {
    subjects_.add(job);
    const engine::LimitVerdict* const binding = job.verdict.binding;
    const bool close = binding != nullptr && binding->wait.value_or(Micros::max()) <= 1s &&
                       depends_on_fractions(binding->rule());
    close_calls_ += close ? 1 : 0;
  }
}

void ReportCounts::add_precision_warning(std::vector<std::string>& notes) const {
  std::string text;
  if (close_calls_ > 0) {
    text = fmt::format(" {} of the refusals came within a second of passing.", with_commas(close_calls_));
  }
  for (const policy::Policy& policy : set_.policies) {
    for (const policy::Limit& limit : policy.limits) {
      if (limits_.at(limit.name.data()).needs_fractions && text.size() < 300) {
        text += fmt::format(" Limit '{}' of policy '{}' is too short for them.", limit.name, policy.name);
      }
    }
  }
  if (!text.empty()) {
    notes.push_back("The log's times are whole seconds, so some verdicts are doubtful." + text +
                    " Log nginx's $msec to be sure.");
  }
}

void ReportCounts::describe(bj::object& report, std::size_t most_subjects) const {
  bj::array policies;
  bj::array limits;
  for (std::size_t i = 0; i < policies_.size(); ++i) {
    const policy::Policy& policy = set_.policies[i];
    policies.push_back({{"policy", policy.name},
                        {"shadow", policy.shadow},
                        {"checks", policies_[i].checks},
                        {"refused", policies_[i].refused}});
    for (const policy::Limit& limit : policy.limits) {
      const Counts& counts = limits_.at(limit.name.data()).counts;
      limits.push_back({{"policy", policy.name},
                        {"limit", limit.name},
                        {"shadow", policy.shadow},
                        {"checks", counts.checks},
                        {"refused", counts.refused}});
    }
  }
  if (inline_policy_.checks > 0) {
    policies.push_back({{"policy", store::inline_policy},
                        {"shadow", false},
                        {"checks", inline_policy_.checks},
                        {"refused", inline_policy_.refused}});
    limits.push_back({{"policy", store::inline_policy},
                      {"limit", "*"},
                      {"shadow", false},
                      {"checks", inline_limits_.counts.checks},
                      {"refused", inline_limits_.counts.refused}});
  }
  bj::array routes;
  for (std::size_t i = 0; i < routes_.size(); ++i) {
    if (routes_[i].checks > 0) {
      routes.push_back({{"route", i + 1 < routes_.size() ? bj::value(set_.routes.all()[i].match) : nullptr},
                        {"checks", routes_[i].checks},
                        {"refused", routes_[i].refused}});
    }
  }
  report["policies"] = std::move(policies);
  report["limits"] = std::move(limits);
  report["routes"] = std::move(routes);
  report["subjects"] = subjects_.describe(most_subjects);
  report["shadow_subjects"] = shadow_subjects_.describe(most_subjects);
  report["timeline"] = timeline_.describe();
}

void Difference::add(const engine::Job& job, const engine::Job* old) {
  if (old == nullptr) {
    ++undecided_;
    return;
  }
  const bool was_allowed = old->verdict.allowed();
  ++(was_allowed ? allowed_ : refused_);
  if (was_allowed != job.verdict.allowed()) {
    ++(was_allowed ? newly_refused_ : freed_);
    (was_allowed ? newly_refused_subjects_ : freed_subjects_).add(was_allowed ? job : *old);
  }
}

bj::object Difference::describe(std::size_t most_subjects) const {
  bj::object newly_refused = newly_refused_subjects_.describe_net(freed_subjects_, most_subjects);
  newly_refused["requests"] = newly_refused_;
  bj::object freed = freed_subjects_.describe_net(newly_refused_subjects_, most_subjects);
  freed["requests"] = freed_;
  return {{"allowed", allowed_},
          {"refused", refused_},
          {"undecided", undecided_},
          {"newly_refused", std::move(newly_refused)},
          {"freed", std::move(freed)}};
}

}  // namespace penstock::replay
