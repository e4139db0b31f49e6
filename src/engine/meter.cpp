#include "engine/meter.hpp"

#include <utility>

#include "base/log.hpp"

namespace penstock::engine {
namespace {

using store::Charge;

constexpr std::string_view other = "@other";

Outcome outcome_of(const store::Bill& bill, std::size_t index, bool allowed) {
  const Charge& charge = bill.charges[index];
  if (!charge.counted && charge.barred_for == Micros::zero()) {
    return Outcome::uncounted;
  }
  const bool refuses = !charge.fits || (!allowed && blocked_for(bill, index) > Micros::zero());
  if (charge.group != 0 && (refuses || allowed)) {
    return refuses ? Outcome::shadow_refused : Outcome::shadow_allowed;
  }
  if (allowed) {
    return Outcome::allowed;
  }
  return refuses ? Outcome::refused : Outcome::refused_elsewhere;
}

bool refused_by(const store::Bill& bill, std::string_view policy) {
  return std::ranges::any_of(bill.charges, [&](const Charge& charge) {
    const bool refuses = charge.counted ? !charge.fits : charge.on_store_error == store::FailureMode::deny;
    return charge.policy == policy && charge.group == 0 && (refuses || charge.barred_for > Micros::zero());
  });
}

}  // namespace

bool RefusalLog::admits(Deadline now) {
  if (lines_a_minute_ == 0) {
    return false;
  }
  constexpr Micros minute = std::chrono::minutes{1};
  Deadline before = drained_at_.load(std::memory_order_relaxed);
  const Deadline after = std::max(before, now) + minute / lines_a_minute_;
  return after - now <= minute &&
         drained_at_.compare_exchange_strong(before, after, std::memory_order_relaxed);
}

Meter::Series& Meter::series_of(const Charge& charge) {
  if (last_ == nullptr || last_->limit != charge.name || last_->policy != charge.policy) {
    last_ = &find_series(charge);
  }
  return *last_;
}

Meter::Series& Meter::find_series(const Charge& charge) {
  const std::uint64_t name = stable_hash(charge.policy) * 31 + stable_hash(charge.name);
  if (const auto found = by_name_.find(name); found != by_name_.end()) {
    return *found->second;
  }
  const std::scoped_lock lock(mutex_);
  if (series_.size() < max_series) {
    return *(by_name_[name] = &series_.emplace_back(charge.policy, charge.name));
  }
  return series_.size() == max_series ? series_.emplace_back(other, other) : series_.back();
}

void Meter::record(const store::Bill& bill, const Verdict& verdict, std::chrono::nanoseconds took) {
  if (bill.only_asks) {
    return;
  }
  const bool allowed = verdict.allowed();
  checks[static_cast<std::size_t>(verdict.reason)].add();
  degraded_checks.add(verdict.degraded ? 1 : 0);
  latency_ns.add(took.count());
  for (std::size_t i = 0; i < bill.charges.size(); ++i) {
    const Charge& charge = bill.charges[i];
    if (!is_limit(charge.rule.algorithm)) {
      continue;
    }
    Series& series = series_of(charge);
    series.outcomes[static_cast<std::size_t>(outcome_of(bill, i, allowed))].add();
    const auto earlier = std::span(bill.charges).first(i);
    if (std::ranges::none_of(earlier, [&](const Charge& met) { return met.policy == charge.policy; })) {
      series.policy_allowed.add(allowed ? 1 : 0);
      series.policy_refused.add(!allowed && refused_by(bill, charge.policy) ? 1 : 0);
    }
    const store::FailureMode mode = charge.counted ? store::FailureMode::local : charge.on_store_error;
    if (verdict.degraded && charge.group == 0 && (allowed || mode != store::FailureMode::allow) &&
        std::ranges::none_of(
            earlier, [&](const Charge& met) { return met.policy == charge.policy && met.group == 0; })) {
      series.policy_degraded[static_cast<std::size_t>(mode)].add();
    }
  }
  if (!allowed && verdict.binding != nullptr && !verdict.binding->admits()) {
    note_refusal(bill, verdict);
  }
}

void Meter::note_refusal(const store::Bill& bill, const Verdict& verdict) {
  const Charge& charge = *verdict.binding->charge;
  key_ = charge.policy;
  ((key_ += '\n') += charge.name) += '\n';
  key_ += bill.subject(charge);
  const Instant now = system_now();
  const std::int64_t number = now.time_since_epoch() / spell;
  const auto turn = static_cast<std::size_t>(number % 2);
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(spells_[turn], number) != number) {
      refused_[turn].clear();
    }
    refused_[turn].add(key_, now);
  }
  if (!log_.admits(Monotonic::now())) {
    ++unlogged_;
    return;
  }
  log::info("refused", {{"reason", to_string(verdict.reason)},
                        {"policy", charge.policy},
                        {"limit", charge.name},
                        {"subject", bill.subject(charge)},
                        {"unlogged", std::exchange(unlogged_, 0)}});
}

std::vector<Sketch::Item> Meter::most_refused(Instant now) const {
  std::vector<Sketch::Item> items;
  const std::scoped_lock lock(mutex_);
  for (std::size_t turn = 0; turn < refused_.size(); ++turn) {
    if (spells_[turn] + 1 >= now.time_since_epoch() / spell) {
      std::ranges::move(refused_[turn].top(sketch_capacity), std::back_inserter(items));
    }
  }
  return items;
}

}  // namespace penstock::engine
