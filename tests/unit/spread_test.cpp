#include "store/redis/spread.hpp"

#include "store/redis/node.hpp"
#include "store/redis/slot.hpp"
#include "support.hpp"

namespace penstock::test {
namespace {

using store::redis::Node;
using store::redis::Spread;
using store::redis::Task;

// Runs a check across two slots on one server, and lets a rival take the last place in the second slot
// just after the first has been charged.
class Refund : public testing::Test, private Node::Owner {
 protected:
  Refund() { node_.session().point_at(context_->options.location.endpoints.front()); }

  store::Bill single(const std::string& subject, const Rule& rule, std::int64_t cost, Micros at,
                     bool dry_run = false) {
    store::Bill bill = bill_of(subject, rule, cost, at);
    bill.dry_run = dry_run;
    bool answered = false;
    bill.on_answer = [&] { answered = true; };
    node_.enqueue({.bill = &bill, .deadline = Monotonic::now() + 60s, .whole = false});
    loop_.run_until([&] { return answered; });
    bill.on_answer = nullptr;
    return bill;
  }

  // `meanwhile` runs before the refund does.
  void lose_the_race(
      const Rule& rule, std::int64_t cost, Micros at, const std::function<void()>& meanwhile = [] {}) {
    ASSERT_LT(store::redis::slot_of("early"), store::redis::slot_of("last"));
    const Rule one = rule_of("1/h");
    const std::string_view policy = rival_policies.at(races_++);
    store::Bill bill = bill_of("early", rule, cost, at);
    add_charge(bill, policy, "last", one);
    bill.on_answer = [] {};
    std::deque<Task> sent;
    bool spent = false;
    Spread spread({.bill = &bill, .deadline = Monotonic::now() + 60s}, Spread::Cut::by_slot,
                  {.send = [&](const Task& task) { return sent.push_back(task), true; },
                   .on_spent = [&] { spent = true; }});
    spread.start();
    for (int step = 0; !sent.empty(); ++step) {
      const Task task = sent.front();
      sent.pop_front();
      if (step == 3) {
        store::Bill rival;
        add_charge(rival, policy, "last", one);
        rival.time = new_year + at;
        rival.on_answer = [] {};
        run({.bill = &rival});
      } else if (task.bill->purpose == store::Purpose::refund) {
        meanwhile();
      }
      run(task);
    }
    EXPECT_TRUE(spent && bill.charges[0].fits);
    EXPECT_FALSE(bill.charges[0].taken || bill.charges[1].fits);
  }

  std::int64_t used(const Rule& rule, Micros at) {
    return load(rule, single("early", rule, 1, at, true).charges[0].seen);
  }

 private:
  static constexpr std::array<std::string_view, 4> rival_policies{"a", "b", "c", "d"};

  static store::Bill bill_of(const std::string& subject, const Rule& rule, std::int64_t cost, Micros at) {
    store::Bill bill;
    add_charge(bill, "p", subject, rule, cost);
    bill.time = new_year + at;
    return bill;
  }

  void run(Task task) {
    task.deadline = Monotonic::now() + 60s;
    node_.enqueue(task);
    loop_.run_until([&] { return node_.idle(); });
  }

  std::unique_ptr<store::redis::Context> make_context() {
    store::redis::Options options = redis_.options();
    options.location.topology = store::redis::Topology::cluster;
    return must(store::redis::Context::make(options));
  }

  void redirect(Task /*task*/, std::string_view error, const Node& /*from*/) override { FAIL() << error; }
  void doubt() override {}

  RedisServer redis_;
  std::unique_ptr<store::redis::Context> context_ = make_context();
  net::Loop loop_;
  store::redis::Local local_{.refusals = store::redis::Refusals(context_->versions), .tallies = nullptr};
  Node node_{loop_, *context_, local_, *this, "test"};
  std::size_t races_ = 0;
};

TEST_F(Refund, ReturnsTheChargeAndLeavesOthers) {
  for (const Algorithm algorithm : {Algorithm::token_bucket, Algorithm::fixed_window, Algorithm::sliding_log,
                                    Algorithm::sliding_counter}) {
    const Rule rule = rule_of("100/d", algorithm);
    single("early", rule, 10, 0s);
    lose_the_race(rule, 20, 1s, [&] { single("early", rule, 3, 2s); });
    EXPECT_EQ(used(rule, 3s), 13) << to_string(algorithm);
  }
}

TEST_F(Refund, ReturnsNothingThatHasDrained) {
  const Rule rule = rule_of("100/100s");
  lose_the_race(rule, 20, 0s, [&] { single("early", rule, 30, 15s); });
  EXPECT_EQ(used(rule, 15s), 30);
}

TEST_F(Refund, RestoresTheDrainRate) {
  single("early", rule_of("10/100s"), 10, 0s);
  lose_the_race(rule_of("1000/100s"), 5, 0s);
  EXPECT_EQ(used(rule_of("10/100s"), 50s), 5);
}

TEST_F(Refund, GivesNothingToALaterWindow) {
  const Rule fixed = rule_of("100/min", Algorithm::fixed_window);
  lose_the_race(fixed, 20, 59s, [&] { single("early", fixed, 30, 60s); });
  EXPECT_EQ(used(fixed, 60s), 30);
  const Rule counter = rule_of("100/min", Algorithm::sliding_counter);
  lose_the_race(counter, 20, 59s, [&] { single("early", counter, 30, 60s); });
  EXPECT_EQ(used(counter, 60s), 30);
}

}  // namespace
}  // namespace penstock::test
