#include "engine/worker.hpp"

#include "engine/meter.hpp"
#include "store/redis/redis_store.hpp"

namespace penstock::engine {

using store::Bill;
using store::Charge;
using store::Failure;
using store::FailureMode;

Worker::Worker(Engine& engine, net::Loop& loop, Meter* meter)
    : engine_(engine),
      redis_(engine.redis_ ? std::make_unique<store::redis::RedisStore>(
                                 loop, *engine.redis_, meter != nullptr ? &meter->redis : nullptr)
                           : nullptr),
      meter_(meter) {}

Worker::~Worker() = default;

void Worker::decide_in_memory(Engine& engine, Job& job) {
  engine.memory_.apply(job.bill);
  if (job.bill.failure != Failure::none) {
    engine.note_no_room();
  }
  if (job.bill.purpose == store::Purpose::charge) {
    job.verdict.reach(job.bill, job.terse);
  }
}

bool Worker::decide(Job& job) {
  if (!redis_ || job.bill.charges.empty()) {
    // The clock costs a fifth of such a decision, so one in 16 is timed, and stands for the next.
    const bool timed = meter_ != nullptr && untimed_++ % 16 == 0;
    const Deadline began = timed ? Monotonic::now() : Deadline{};
    decide_in_memory(engine_, job);
    last_timed_ = timed ? Monotonic::now() - began : last_timed_;
    if (meter_ != nullptr) {
      meter_->record(job.bill, job.verdict, last_timed_);
    }
    return true;
  }
  job.asked_at = Monotonic::now();
  job.bill.on_answer = [this, &job] {
    conclude(job);
    job.on_decided();
  };
  job.bill.on_partial_failure = [this, &job] { count_locally(job.bill); };
  if (!redis_->submit(job.bill)) {
    return false;
  }
  conclude(job);
  return true;
}

Error amendment_failure() {
  return {"store_unavailable", "the store did not confirm this; send it again, which is safe"};
}

bool Worker::amend(Job& job) {
  Bill& bill = job.bill;
  if (!redis_ || bill.charges.empty()) {
    decide_in_memory(engine_, job);
    return true;
  }
  // What was counted here while Redis was away is amended here.
  local_.begin_part_of(bill);
  for (const Charge& charge : bill.charges) {
    local_.copy_charge(bill, charge).rule = share_of(charge.rule, engine_.options_.instances);
  }
  engine_.memory_.apply(local_);
  const auto merge = [&bill, here = local_.amended] {
    bill.amended = bill.amended || here;
    bill.failure = here && bill.purpose == store::Purpose::settle ? Failure::none : bill.failure;
  };
  bill.on_answer = [&job, merge] {
    merge();
    job.on_decided();
  };
  const bool at_once = redis_->submit(bill);
  if (at_once) {
    merge();
  }
  return at_once;
}

void Worker::follow_overrides() {
  if (redis_) {
    redis_->follow(engine_.rulebook().replica());
  }
}

void Worker::write(std::vector<store::Change> changes,
                   const std::function<void(const std::optional<Error>&)>& on_written) {
  if (redis_ && !changes.empty()) {
    redis_->write(std::move(changes), on_written);
    return;
  }
  for (const store::Change& change : changes) {
    engine_.rulebook().apply(change);
  }
  on_written(std::nullopt);
}

void Worker::conclude(Job& job) {
  if (job.bill.failure != Failure::none) {
    count_locally(job.bill);
  }
  job.verdict.reach(job.bill);
  if (meter_ != nullptr) {
    meter_->record(job.bill, job.verdict, Monotonic::now() - job.asked_at);
  }
}

void Worker::count_locally(Bill& bill) {
  const auto falls_back = [&](const Charge& charge) {
    return !charge.counted &&
           (charge.on_store_error == FailureMode::local ||
            (charge.on_store_error == FailureMode::allow && bill.failure == Failure::overloaded));
  };
  local_.begin_part_of(bill);
  for (const Charge& charge : bill.charges) {
    if (!charge.counted && charge.on_store_error == FailureMode::deny) {
      bill.judge();
      return;
    }
    if (falls_back(charge)) {
      local_.copy_charge(bill, charge).rule = share_of(charge.rule, engine_.options_.instances);
    }
  }
  // On a cluster, the slots that did answer may have refused.
  local_.dry_run = !bill.judge() || bill.dry_run;
  engine_.memory_.apply(local_);
  auto counted = local_.charges.begin();
  for (Charge& charge : bill.charges) {
    if (falls_back(charge)) {
      charge.rule = counted->rule;
      charge.seen = counted->seen;
      charge.counted = counted++->counted;
    }
  }
  bill.judge();
}

void Worker::await_store(Micros patience) {
  if (redis_) {
    redis_->await_connection(patience);
  }
}

std::optional<Error> Worker::remove_all_keys() { return redis_ ? redis_->remove_all_keys() : std::nullopt; }

}  // namespace penstock::engine
