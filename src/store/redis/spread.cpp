#include "store/redis/spread.hpp"

#include <algorithm>
#include <utility>

#include "store/redis/slot.hpp"

namespace penstock::store::redis {
namespace {

// Nobody waits for a refund, so it may take longer than a check.
constexpr Micros refund_timeout = std::chrono::seconds{1};

}  // namespace

Spread::Spread(const Task& task, Cut cut, Hooks hooks) : task_(task), cut_(cut), hooks_(std::move(hooks)) {
  const Bill& whole = *task.bill;
  for (std::size_t i = 0; i < whole.charges.size(); ++i) {
    const Charge& charge = whole.charges[i];
    const std::uint16_t slot = slot_of(whole.subject(charge));
    const auto shared = std::ranges::find_if(
        parts_, [&](const Part& part) { return part.slot == slot && part.group == charge.group; });
    Part& part = cut == Cut::by_slot && shared != parts_.end() ? *shared : parts_.emplace_back();
    if (part.origins.empty()) {
      part.bill.begin_part_of(whole);
    }
    part.group = charge.group;
    part.slot = slot;
    part.origins.push_back(i);
    part.bill.copy_charge(whole, charge).group = 0;
  }
  for (Part& part : parts_) {
    part.bill.dry_run = whole.purpose == Purpose::charge;
    part.bill.on_answer = [this] { answered(); };
    order_.push_back(&part);
  }
  // One order for all, so that two checks that race for the last place do not both lose.
  std::ranges::stable_sort(order_, {}, [](const Part* part) { return std::pair(part->group, part->slot); });
}

void Spread::start() {
  if (task_.bill->purpose == Purpose::settle) {
    Bill& first = order_.front()->bill;
    first.seal = 1;
    for (const Charge& charge : task_.bill->charges) {
      first.seal += charge.true_cost;
    }
    send({order_.front()}, task_.deadline, &Spread::after_sealing);
    return;
  }
  if (task_.bill->purpose != Purpose::charge) {
    send(order_, task_.deadline, &Spread::after_amending);
    return;
  }
  // Looking gets half the time, so that a node that hangs leaves some for charging the others.
  const Deadline now = Monotonic::now();
  send(order_, now + (task_.deadline - now) / 2, &Spread::after_looking);
}

void Spread::send(const std::vector<Part*>& parts, Deadline deadline, void (Spread::*then)()) {
  then_ = then;
  unanswered_ = parts.size() + 1;
  for (Part* part : parts) {
    const Task task{.bill = &part->bill,
                    .deadline = deadline,
                    .slot = part->slot,
                    .whole = false,
                    .alone = cut_ == Cut::by_key};
    if (!hooks_.send(task)) {
      --unanswered_;
    }
  }
  answered();
}

void Spread::answered() {
  if (--unanswered_ == 0) {
    (this->*then_)();
  }
}

void Spread::gather() {
  Bill& whole = *task_.bill;
  whole.failure = Failure::none;
  for (const Part& part : parts_) {
    for (std::size_t i = 0; i < part.origins.size(); ++i) {
      Charge& charge = whole.charges[part.origins[i]];
      charge.counted = part.bill.charges[i].counted;
      charge.seen = part.bill.charges[i].seen;
    }
    if (part.group == 0) {
      whole.failure = std::max(whole.failure, part.bill.failure);
    }
  }
  whole.judge();
}

void Spread::after_looking() {
  gather();
  charge_next();
}

// A part also goes out for real if its refusal starts a block, which a look cannot do.
void Spread::charge_next() {
  const Bill& whole = *task_.bill;
  const auto is_due = [&](const Part* part) {
    return !whole.dry_run && part->bill.dry_run &&
           std::ranges::any_of(part->origins, [&](std::size_t origin) {
             return whole.charges[origin].taken || whole.charges[origin].starts;
           });
  };
  const auto next = std::ranges::find_if(order_, is_due);
  if (next == order_.end()) {
    refund_the_refused();
    return;
  }
  charging_ = *next;
  charging_->bill.dry_run = false;
  send({charging_}, task_.deadline, &Spread::after_charging);
}

void Spread::after_charging() {
  Part& part = *charging_;
  part.charged = std::ranges::all_of(part.bill.charges, &Charge::taken);
  gather();
  charge_next();
}

void Spread::refund_the_refused() {
  if (task_.bill->failure != Failure::none && task_.bill->on_partial_failure) {
    task_.bill->on_partial_failure();
  }
  std::vector<Part*> owed;
  for (Part& part : parts_) {
    if (part.charged && !task_.bill->charges[part.origins.front()].taken) {
      part.bill.purpose = Purpose::refund;
      owed.push_back(&part);
    }
  }
  Bill* const whole = std::exchange(task_.bill, nullptr);
  // The refunds are queued first, so that the caller's next check comes after them.
  send(owed, Monotonic::now() + refund_timeout, &Spread::after_amending);
  whole->on_answer();
}

// A settle that was cut short can be sent again, and finishes the job; one with other costs has lost.
void Spread::after_sealing() {
  const Bill& first = order_.front()->bill;
  const bool goes_on = first.failure == Failure::none && first.sealed != Sealed::otherwise;
  send({order_.begin() + 1, goes_on ? order_.end() : order_.begin() + 1}, task_.deadline,
       &Spread::after_amending);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it is one of the steps that `then_` points to.
void Spread::after_amending() {
  if (Bill* const whole = task_.bill) {
    for (const Part& part : parts_) {
      whole->failure = std::max(whole->failure, part.bill.failure);
      whole->amended = whole->amended || part.bill.amended;
    }
    whole->amended = whole->amended && order_.front()->bill.sealed == Sealed::no;
    whole->on_answer();
  }
  hooks_.on_spent();
}

}  // namespace penstock::store::redis
