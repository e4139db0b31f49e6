#include "engine/thread_metrics.hpp"

#include <utility>

#include <ranges>

#include "base/log.hpp"

namespace penstock::engine {
namespace {

using store::LimitRequest;
using store::LimitResult;

constexpr std::string_view other = "@other";

LimitOutcome outcome_of(const LimitRequest& limit, const LimitResult& result, bool allowed) {
  if (result.unasked && limit.operator_block == Micros::zero()) {
    return LimitOutcome::refused_elsewhere;
  }
  if (!result.read && limit.operator_block == Micros::zero()) {
    return LimitOutcome::uncounted;
  }
  const bool refuses = !result.allowed || (!allowed && result.blocked_for(limit) > Micros::zero());
  if (!limit.enforced() && (refuses || allowed)) {
    return refuses ? LimitOutcome::shadow_refused : LimitOutcome::shadow_allowed;
  }
  if (allowed) {
    return LimitOutcome::allowed;
  }
  return refuses ? LimitOutcome::refused : LimitOutcome::refused_elsewhere;
}

bool refused_by(const store::Transaction& transaction, const store::Outcome& outcome,
                std::string_view policy) {
  for (std::size_t i = 0; i < outcome.limits.size(); ++i) {
    const LimitRequest& limit = transaction.limits[i];
    const LimitResult& result = outcome.limits[i];
    const bool refuses = result.read ? !result.allowed : result.fails_closed(limit);
    if (limit.policy == policy && limit.enforced() &&
        (refuses || result.blocked_for(limit) > Micros::zero())) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool RefusalLog::admits(Deadline now) {
  if (lines_per_minute_ == 0) {
    return false;
  }
  constexpr Micros minute = std::chrono::minutes{1};
  Deadline before = drained_at_.load(std::memory_order_relaxed);
  const Deadline after = std::max(before, now) + minute / lines_per_minute_;
  return after - now <= minute &&
         drained_at_.compare_exchange_strong(before, after, std::memory_order_relaxed);
}

ThreadMetrics::Series& ThreadMetrics::series_of(const LimitRequest& limit) {
  if (last_ == nullptr || last_->limit != limit.name || last_->policy != limit.policy) {
    last_ = &find_series(limit.policy, limit.name);
  }
  return *last_;
}

ThreadMetrics::Series& ThreadMetrics::find_series(std::string_view policy, std::string_view limit) {
  const std::uint64_t name = stable_hash(policy) * 31 + stable_hash(limit);
  if (const auto found = by_name_.find(name); found != by_name_.end()) {
    return *found->second;
  }
  if (policy == store::inline_policy && limit != other) {
    if (inline_series_ == max_inline_series) {
      return find_series(policy, other);
    }
    ++inline_series_;
  }
  const std::scoped_lock lock(mutex_);
  if (series_.size() < max_series) {
    return *(by_name_[name] = &series_.emplace_back(policy, limit));
  }
  return series_.size() == max_series ? series_.emplace_back(other, other) : series_.back();
}

void ThreadMetrics::record(const store::Transaction& transaction, const store::Outcome& outcome,
                           const Verdict& verdict, std::chrono::nanoseconds took) {
  const bool allowed = verdict.allowed();
  checks[static_cast<std::size_t>(verdict.reason)].add();
  degraded_checks.add(verdict.degraded ? 1 : 0);
  standing_refusals.add(
      verdict.degraded && std::ranges::any_of(outcome.limits, &LimitResult::remembered) ? 1 : 0);
  latency_ns.add(took.count());
  bool shadow_refused = false;
  for (std::size_t i = 0; i < outcome.limits.size(); ++i) {
    const LimitRequest& limit = transaction.limits[i];
    Series& series = series_of(limit);
    const LimitOutcome limit_outcome = outcome_of(limit, outcome.limits[i], allowed);
    series.outcomes[static_cast<std::size_t>(limit_outcome)].add();
    shadow_refused = shadow_refused || limit_outcome == LimitOutcome::shadow_refused;
    const auto earlier = std::span(transaction.limits).first(i);
    if (std::ranges::none_of(earlier, [&](const LimitRequest& met) { return met.policy == limit.policy; })) {
      series.policy_allowed.add(allowed ? 1 : 0);
      series.policy_refused.add(!allowed && refused_by(transaction, outcome, limit.policy) ? 1 : 0);
    }
    if (verdict.degraded) {
      record_failure_mode(transaction, outcome, i, allowed);
    }
  }
  if (!allowed || shadow_refused) {
    recent_refusals.add(transaction, outcome, verdict, system_now());
  }
  if (!allowed && verdict.binding != nullptr && !verdict.binding->admits()) {
    log_refusal(verdict);
  }
}

// A policy counts once, under the failure mode that decided its first limit which the store did not.
void ThreadMetrics::record_failure_mode(const store::Transaction& transaction, const store::Outcome& outcome,
                                        std::size_t index, bool allowed) {
  const LimitRequest& limit = transaction.limits[index];
  const auto was_failed = [&](std::size_t i) {
    return transaction.limits[i].policy == limit.policy && transaction.limits[i].enforced() &&
           !outcome.limits[i].unasked && (!outcome.limits[i].read || outcome.limits[i].local_rule);
  };
  const store::FailureMode mode =
      outcome.limits[index].read ? store::FailureMode::local : limit.on_store_error;
  if (was_failed(index) && (allowed || mode != store::FailureMode::allow) &&
      std::ranges::none_of(std::views::iota(std::size_t{0}, index), was_failed)) {
    series_of(limit).policy_degraded[static_cast<std::size_t>(mode)].add();
  }
}

void ThreadMetrics::log_refusal(const Verdict& verdict) {
  const LimitRequest& limit = *verdict.binding->request;
  if (!log_.admits(Monotonic::now())) {
    ++unlogged_;
    return;
  }
  log::info("refused", {{"reason", to_string(verdict.reason)},
                        {"policy", limit.policy},
                        {"limit", limit.name},
                        {"subject", limit.key.subject()},
                        {"unlogged", std::exchange(unlogged_, 0)}});
}

}  // namespace penstock::engine
