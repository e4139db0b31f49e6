#include "store/layers/deferred_refunds.hpp"

#include <algorithm>

namespace penstock::store {
namespace {

// Nobody waits for these calls, so they may take longer than a check.
constexpr Micros least_call_timeout = std::chrono::seconds{1};

// A call takes Redis under a millisecond, so one thread's refunds get less than a third of its time.
constexpr Micros pause_between_calls = std::chrono::milliseconds{2};

}  // namespace

DeferredRefunds::DeferredRefunds(Store& inner, net::Loop& loop, Micros store_timeout, Alarm& lost)
    : inner_(inner),
      call_timeout_(std::max(store_timeout, least_call_timeout)),
      lost_(lost),
      pause_(loop, [this] {
        is_pausing_ = false;
        send_calls();
      }) {
  call_.on_complete([this] {
    finish_call();
    is_pausing_ = true;
    pause_.start_in(waiting_.empty() ? pause_between_calls : Micros::zero());
  });
}

DeferredRefunds::~DeferredRefunds() {
  for (std::size_t i = 0; i < owed_count_ + sent_.size(); ++i) {
    lost_.raise();
  }
}

void DeferredRefunds::submit(Completion completion) {
  if (completion.transaction().is<Settle>() || completion.transaction().is<Refund>()) {
    forward(inner_, std::move(completion));
  } else {
    inner_.submit(std::move(completion));
  }
}

void DeferredRefunds::on_answer(Completion completion, std::int64_t /*user_data*/) {
  for (const auto& [index, refund] : std::exchange(completion.outcome().unfinished, {})) {
    const LimitRequest& limit = completion.transaction().limits[index];
    auto log = std::ranges::find(logs_, limit.key, [](const Log& known) -> auto& { return known.limit.key; });
    if (log == logs_.end()) {
      log = logs_.insert(log, {.limit = {{.rule = limit.rule}, limit.key, {}}});
    }
    owe(*log, refund);
    time_ = std::max(time_, completion.transaction().time);
  }
  // A replay must decide the same whatever its pace, so it waits.
  if (completion.transaction().time) {
    waiting_.push_back(std::move(completion));
    send_calls();
    return;
  }
  send_calls();
  completion.complete();
}

void DeferredRefunds::owe(Log& log, const LogRefund& refund) {
  if (owed_count_ >= max_refunds) {
    lost_.raise(log.limit.key.policy());
    return;
  }
  const auto [place, added] = log.owed.try_emplace(refund.at);
  place->second += refund.amount;
  owed_count_ += added ? 1 : 0;
}

void DeferredRefunds::send_calls() {
  while (!is_pausing_ && sent_.empty() && !logs_.empty()) {
    Log& log = logs_.front();
    if (log.owed.empty()) {
      logs_.pop_front();
      continue;
    }
    auto next = log.owed.lower_bound(log.cursor);
    next = next == log.owed.end() ? log.owed.begin() : next;
    for (; next != log.owed.end() && sent_.size() < refunds_per_call; next = log.owed.erase(next)) {
      sent_.push_back({.at = next->first, .amount = next->second});
    }
    owed_count_ -= sent_.size();
    Transaction& transaction = call_.transaction();
    transaction.clear();
    transaction.operation = ResumeRefunds{sent_};
    transaction.limits.add_copy(log.limit);
    transaction.time = time_;
    transaction.deadline = Monotonic::now() + call_timeout_;
    transaction.is_part = true;
    if (call_.submit_to(inner_)) {
      finish_call();
    }
  }
  if (logs_.empty()) {
    std::ranges::for_each(std::exchange(waiting_, {}), &Completion::complete);
  }
}

// A call that failed may still have run, so it is never sent again.
void DeferredRefunds::finish_call() {
  Log& log = logs_.front();
  const Outcome& outcome = call_.outcome();
  for (std::size_t i = 0; outcome.failure != StoreFailure::none && i < sent_.size(); ++i) {
    lost_.raise(log.limit.key.policy());
  }
  log.cursor = outcome.unfinished.empty() ? sent_.back().at : outcome.unfinished.front().second.at;
  for (const auto& [index, refund] : outcome.unfinished) {
    owe(log, refund);
  }
  sent_.clear();
  logs_.splice(logs_.end(), logs_, logs_.begin());
}

}  // namespace penstock::store
