#include "store/layers/skip_damaged.hpp"

#include <algorithm>

namespace penstock::store {

void SkipDamaged::submit(Completion completion) {
  const Transaction& transaction = completion.transaction();
  if (transaction.is<Charge>() && transaction.limits.size() > 1) {
    const Deadline deadline = transaction.due(timeout_);
    forward(inner_, std::move(completion), deadline.time_since_epoch().count());
  } else {
    inner_.submit(std::move(completion));
  }
}

void SkipDamaged::on_answer(Completion completion, std::int64_t deadline) {
  const Transaction& transaction = completion.transaction();
  const std::vector<LimitResult>& results = completion.outcome().limits;
  const auto damaged =
      static_cast<std::size_t>(std::ranges::find_if(results, &LimitResult::damaged) - results.begin());
  if (damaged == results.size() || transaction.limits[damaged].on_store_error == FailureMode::deny) {
    completion.complete();
    return;
  }
  const auto retry = retries_.emplace(retries_.end());
  Transaction& rest = retry->rest.transaction();
  rest = transaction;
  rest.limits.erase(damaged);
  rest.deadline = Deadline{Deadline::duration{deadline}};
  retry->rest.borrow_from(completion.borrowed_from());
  retry->rest.on_complete([this, retry] { finish(retry); });
  retry->skipped = damaged;
  retry->whole = std::move(completion);
  // The rest comes through this layer again, since another of its keys may be damaged too.
  if (retry->rest.submit_to(*this)) {
    finish(retry);
  }
}

void SkipDamaged::finish(std::list<Retry>::iterator retry) {
  Completion whole = std::move(retry->whole);
  Outcome& outcome = whole.outcome();
  outcome = retry->rest.outcome();
  outcome.limits.insert(outcome.limits.begin() + static_cast<std::ptrdiff_t>(retry->skipped), LimitResult{});
  outcome.failure = std::max(outcome.failure, StoreFailure::unavailable);
  retries_.erase(retry);
  whole.complete();
}

}  // namespace penstock::store
