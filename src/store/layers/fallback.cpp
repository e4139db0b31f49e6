#include "store/layers/fallback.hpp"

#include <bitset>

namespace penstock::store {

void Fallback::add_share(const LimitRequest& limit) {
  local_.transaction().limits.add_copy(limit).rule = of(limit.rule).share_of(limit.rule, instances_);
}

void Fallback::submit(Completion completion) {
  const Transaction& transaction = completion.transaction();
  if (transaction.is<Charge>()) {
    forward(shared_, std::move(completion));
    return;
  }
  // What a settle or a reset changes may have been counted locally, so both stores get it.
  local_.transaction().start_from(transaction);
  for (const LimitRequest& limit : transaction.limits) {
    add_share(limit);
  }
  local_.submit_to(local_store_);
  forward(shared_, std::move(completion), local_.outcome().changed ? 1 : 0);
}

void Fallback::on_answer(Completion completion, std::int64_t changed_locally) {
  Outcome& outcome = completion.outcome();
  if (refusals_ != nullptr) {
    refusals_->learn(completion.transaction(), outcome, Monotonic::now());
  }
  if (changed_locally != 0) {
    outcome.changed = true;
    if (completion.transaction().is<Settle>()) {
      outcome.failure = StoreFailure::none;
    }
  } else if (completion.transaction().is<Charge>() && outcome.failure != StoreFailure::none) {
    count_locally(completion);
  }
  completion.complete();
}

void Fallback::count_locally(const Completion& completion) {
  const Transaction& transaction = completion.transaction();
  Outcome& outcome = completion.outcome();
  std::bitset<max_keys> charged_in_shared;
  std::bitset<max_keys> falls_back;
  bool denied = false;
  local_.transaction().start_from(transaction);
  for (std::size_t i = 0; i < outcome.limits.size(); ++i) {
    const LimitRequest& limit = transaction.limits[i];
    LimitResult& result = outcome.limits[i];
    charged_in_shared[i] = result.charged && !transaction.charge().dry_run;
    if (result.read ||
        (refusals_ != nullptr && refusals_->recall(transaction, limit, result, Monotonic::now()))) {
      continue;
    }
    denied = denied || (limit.enforced() && limit.on_store_error == FailureMode::deny);
    // Under overload `allow` counts too, or a flood could switch the limit off.
    if (limit.on_store_error == FailureMode::local || outcome.failure == StoreFailure::overloaded) {
      falls_back[i] = true;
      add_share(limit);
    }
  }
  if (denied) {
    falls_back.reset();
    local_.transaction().limits.truncate(0);
  }
  // A limit that the store did read, or whose refusal stands, may refuse the check.
  if (!evaluate(transaction, outcome)) {
    local_.transaction().charge().dry_run = true;
  }
  local_.submit_to(local_store_);
  for (std::size_t i = 0, local_index = 0; i < outcome.limits.size(); ++i) {
    if (falls_back[i]) {
      outcome.limits[i] = local_.outcome().limits[local_index];
      outcome.limits[i].local_rule = local_.transaction().limits[local_index++].rule;
    }
  }
  evaluate(transaction, outcome);
  if (charged_in_shared.any()) {
    refund(shared_, transaction, outcome, completion.borrowed_from(),
           [&](std::size_t i) { return charged_in_shared[i] && !outcome.limits[i].charged; });
  }
}

}  // namespace penstock::store
