#include "store/redis/node.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace penstock::store::redis {
namespace {

using namespace std::chrono_literals;

constexpr std::uint8_t max_retries = 8;
constexpr std::size_t max_spare_calls = 64;
constexpr Micros slow_spell = 1s;  // How long one slow reply marks a server as busy, not gone.
constexpr Micros expiry_grain = 1ms;

bool starts_with_any(std::string_view error, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return error.starts_with(word); });
}

}  // namespace

void give_up(Task& task, Failure why) {
  if (Bill* const bill = std::exchange(task.bill, nullptr)) {
    bill->fail(why);
    bill->on_answer();
  }
}

Node::Node(net::Loop& loop, Context& context, Local& local, Owner& owner, std::string name)
    : context_(context),
      local_(local),
      owner_(owner),
      session_(loop, context, std::move(name),
               {.on_ready = [this] { flush(); }, .on_lost = [this] { on_lost(); }}),
      flush_timer_(loop, [this] { flush_soon_.soon(); }),
      flush_soon_(loop, [this] { flush(); }),
      // A reply that has arrived beats its deadline. Two turns of the loop read it.
      expiry_timer_(loop, [this] { second_look_.soon(); }),
      second_look_(loop, [this] { expire_soon_.soon(); }),
      expire_soon_(loop, [this] { expire(); }) {}

bool Node::enqueue(const Task& task) {
  if (session_.state() == Session::State::down || queue_.size() >= max_queued) {
    task.bill->fail(session_.state() == Session::State::ready ? Failure::overloaded : Failure::unavailable);
    return false;
  }
  queue_.push_back(task);
  expiry_timer_.start_by(task.deadline);
  if (const Deadline due = flush_due(); due == Deadline::min()) {
    flush_soon_.soon();
  } else {
    flush_timer_.start_by(due);
  }
  return true;
}

bool Node::in_doubt() const {
  return session_.state() == Session::State::down ||
         session_.link().silent_since() <= Monotonic::now() - context_.options.timeout * 3 / 4;
}

// At once if nothing is in flight or a call is full. On a slow link a check cannot wait for the call
// ahead of it as well as its own, so that wait is cut short.
Deadline Node::flush_due() const {
  if (queue_.empty() || session_.state() != Session::State::ready || in_flight_ >= max_in_flight) {
    return Deadline::max();
  }
  return calls_.empty() || queue_.size() >= Call::max_keys
             ? Deadline::min()
             : calls_.back()->sent_at + context_.options.timeout / 4;
}

void Node::flush() {
  const Deadline now = Monotonic::now();
  if (flush_due() > now) {
    flush_timer_.start_by(flush_due());
    return;
  }
  const std::size_t count = std::min(queue_.size(), max_in_flight - in_flight_);
  if (context_.options.location.topology == Topology::cluster) {
    std::stable_sort(queue_.begin(), queue_.begin() + static_cast<std::ptrdiff_t>(count),
                     [](const Task& a, const Task& b) { return a.slot < b.slot; });
  }
  for (std::size_t taken = 0; taken < count;) {
    std::unique_ptr<Call> call;
    if (spare_calls_.empty()) {
      call = std::make_unique<Call>();
    } else {
      call = std::move(spare_calls_.back());
      spare_calls_.pop_back();
    }
    const std::uint16_t slot = queue_.front().slot;
    for (; taken < count && queue_.front().slot == slot && call->add(queue_.front()); ++taken) {
      queue_.pop_front();
    }
    send(std::move(call), now);
  }
  session_.link().flush();
  session_.watch();
}

void Node::send(std::unique_ptr<Call> call, Deadline now) {
  Link& link = session_.link();
  if (call->tasks().front().asking) {
    link.send({"ASKING"}, [this](const Reply& reply) {
      if (reply.is_error()) {
        context_.health.refused(session_.name(), explain(reply.text()));
      }
    });
  }
  Call::Times times{.now = session_.on_redis_clock(now), .deadline = {}};
  if (!context_.options.replay) {
    times.deadline = session_.on_redis_clock(std::ranges::max(call->tasks(), {}, &Task::deadline).deadline);
  }
  call->write(link.buffer(), context_.options, times);
  call->sent_at = now;
  in_flight_ += call->tasks().size();
  if (local_.tallies != nullptr && call->purpose() == Purpose::charge) {
    local_.tallies->batch_sizes.add(std::ssize(call->tasks()));
  }
  calls_.push_back(std::move(call));
  link.expect([this](const Reply& reply) { on_reply(reply); });
}

void Node::on_reply(const Reply& reply) {
  std::unique_ptr<Call> call = std::move(calls_.front());
  calls_.pop_front();
  in_flight_ -= call->tasks().size();
  const Deadline received = session_.link().last_reply();
  if (received - call->sent_at > context_.options.timeout / 2) {
    last_slow_reply_ = received;
  }
  // Redis works on the next batch while this one's callers are answered.
  if (calls_.empty() && !reply.is_error()) {
    flush();
  }
  const Instant redis_now = from_unix_micros(reply[0].integer().value_or(-1));
  if (redis_now < Instant{} || redis_now > latest_instant) {
    on_error(*call, reply.text());
  } else {
    session_.note_time(redis_now, call->sent_at);
    on_steps(*call, reply, redis_now);
  }
  if (spare_calls_.size() < max_spare_calls) {
    call->clear();
    spare_calls_.push_back(std::move(call));
  }
  if (!queue_.empty()) {
    flush_soon_.soon();
  }
}

// A refused amendment says nothing about checks, which need fewer grants.
void Node::note_refusal(const Call& call, const std::string& why) {
  if (call.purpose() == Purpose::charge) {
    context_.health.refused(session_.name(), why);
  } else {
    context_.health.warn(
        "amend", fmt::format("Redis at {} refused a settle, a reset or a refund: {}", session_.name(), why));
  }
}

void Node::on_error(Call& call, std::string_view error) {
  const bool clustered = context_.options.location.topology == Topology::cluster;
  const bool redirected = clustered && starts_with_any(error, {"MOVED ", "ASK ", "TRYAGAIN"});
  const bool script_missing = error.starts_with("NOSCRIPT");
  if (script_missing && scripts_loaded_ <= call.sent_at) {
    scripts_loaded_ = Monotonic::now();
    session_.load_scripts();
    session_.watch();
  } else if (starts_with_any(error, {"READONLY", "LOADING", "MASTERDOWN", "BUSY", "NOAUTH"})) {
    session_.fail(explain(error));
  } else if (!script_missing && !redirected) {
    note_refusal(call, explain(error));
    owner_.doubt();
  }
  for (Task& task : call.tasks()) {
    if (task.bill != nullptr && redirected) {
      owner_.redirect(task, error, *this);
    } else if (task.bill != nullptr && script_missing) {
      retry(task);
    } else {
      give_up(task, Failure::unavailable);
    }
  }
}

void Node::on_steps(Call& call, const Reply& reply, Instant redis_now) {
  std::vector<Task>& tasks = call.tasks();
  if (reply.size() == 1) {
    // It ran past its deadline and wrote nothing. A task still waits only if Redis's clock has jumped.
    for (const Task& task : tasks) {
      retry(task);
    }
    return;
  }
  const std::string_view error = reply[2].text();
  const std::span<const Call::Outcome> outcomes = call.read(redis_now, reply[1].text());
  bool demoted = false;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    switch (outcomes[i]) {
      case Call::Outcome::decided:
        on_decided(tasks[i], call.sent_at, redis_now);
        continue;
      case Call::Outcome::off_calendar:
        retry(tasks[i]);
        continue;
      case Call::Outcome::damaged:
        context_.health.warn("damaged",
                             fmt::format("Redis at {} holds a foreign value under {}, so checks on it "
                                         "fail; delete that key, or change store.prefix",
                                         session_.name(), quote(error)));
        break;
      case Call::Outcome::write_refused:
        demoted = error.find("READONLY") != std::string_view::npos;
        if (!demoted) {
          note_refusal(call, explain(error));
        }
        break;
      case Call::Outcome::garbled:
        context_.health.refused(session_.name(), "its reply does not agree with Penstock's own arithmetic");
        break;
    }
    give_up(tasks[i], Failure::unavailable);
  }
  if (demoted) {
    session_.fail("it has become a replica, which takes no writes");
  }
}

void Node::on_decided(const Task& task, Deadline sent, Instant redis_now) {
  if (task.bill == nullptr) {
    return;
  }
  Bill& bill = *task.bill;
  bill.decided_at = session_.on_own_clock(redis_now);
  const bool amending = bill.purpose != Purpose::charge;
  const bool admitted = !amending && bill.judge();
  if (amending || (admitted && !bill.dry_run)) {
    context_.health.charged();
    for (const Charge& charge : bill.charges) {
      context_.versions.touch(bill.key(charge));
    }
  } else if (!bill.dry_run && task.whole && !context_.options.replay) {
    local_.refusals.remember(bill, sent, session_.link().last_reply());
  }
  bill.on_answer();
}

void Node::retry(Task task) {
  if (task.bill == nullptr) {
    return;
  }
  if (++task.tries > max_retries || Monotonic::now() >= task.deadline) {
    give_up(task, Failure::overloaded);
  } else if (!enqueue(task)) {
    task.bill->on_answer();
  }
}

void Node::on_lost() {
  std::deque<Task> failed =
      session_.state() == Session::State::down ? std::exchange(queue_, {}) : std::deque<Task>();
  for (const std::unique_ptr<Call>& call : std::exchange(calls_, {})) {
    failed.insert(failed.end(), call->tasks().begin(), call->tasks().end());
  }
  in_flight_ = 0;
  owner_.doubt();
  for (Task& task : failed) {
    give_up(task, Failure::unavailable);
  }
}

void Node::expire() {
  const Deadline now = Monotonic::now();
  Deadline next = Deadline::max();
  std::vector<Task> late;
  const auto look_at = [&](Task& task) {
    if (task.bill != nullptr && task.deadline <= now) {
      late.push_back(task);
      task.bill = nullptr;
    } else if (task.bill != nullptr) {
      next = std::min(next, task.deadline);
    }
  };
  for (const std::unique_ptr<Call>& call : calls_) {
    std::ranges::for_each(call->tasks(), look_at);
  }
  std::ranges::for_each(queue_, look_at);
  std::erase_if(queue_, [](const Task& task) { return task.bill == nullptr; });
  expiry_timer_.start_by(std::max(next, now + expiry_grain));

  // Overload must not pass for an outage, or a flood would switch limiting off. It is an outage only if
  // Redis itself has kept us waiting, and was not merely slow a moment ago.
  const bool ready = session_.state() == Session::State::ready;
  const Deadline silent_since =
      now - last_slow_reply_ < slow_spell ? Deadline::max() : session_.link().silent_since();
  for (Task& task : late) {
    const Micros allowed = context_.options.timeout / (task.whole ? 1 : 2);
    const bool outage = !ready || silent_since <= now - allowed * 3 / 4;
    if (outage) {
      owner_.doubt();
    } else {
      context_.health.overloaded(session_.name());
    }
    give_up(task, outage ? Failure::unavailable : Failure::overloaded);
  }
}

}  // namespace penstock::store::redis
