#include "store/layers/multi_slot.hpp"

#include "support.hpp"

namespace penstock::test {
namespace {

// Runs a check across two slots on one server, and lets a rival take the last place in the second slot
// just after the first has been charged.
class Refund : public testing::Test {
 protected:
  store::Outcome single(const std::string& subject, const Rule& rule, std::int64_t cost, Micros at,
                        bool dry_run = false) {
    store::Transaction transaction = charge_of("p", subject, rule, cost, at);
    transaction.charge().dry_run = dry_run;
    return rig_.run(rig_.store(), transaction);
  }

  // `meanwhile` runs before the refund does.
  void lose_the_race(
      const Rule& rule, std::int64_t cost, Micros at, const std::function<void()>& meanwhile = [] {}) {
    ASSERT_LT(store::slot_of("early"), store::slot_of("last"));
    const Rule one = rule_of("1/h");
    const std::string_view policy = rival_policies.at(races_++);
    store::Transaction transaction = charge_of("p", "early", rule, cost, at);
    add_limit(transaction, policy, "last", one);
    int step = 0;
    FakeStore interleaving([&](store::Completion part) {
      // The steps are the two reads, the two charges and the refund.
      if (step++ == 3) {
        rig_.run(rig_.store(), charge_of(policy, "last", one, 1, at));
      } else if (part.transaction().is<store::Refund>()) {
        meanwhile();
      }
      part.outcome() = rig_.run(rig_.store(), part.transaction());
      part.complete();
    });
    store::MultiSlot layer(interleaving, 60s);
    const store::Outcome outcome = run_now(layer, transaction);
    EXPECT_EQ(step, 5);
    EXPECT_TRUE(outcome.limits[0].allowed);
    EXPECT_FALSE(outcome.limits[0].charged || outcome.limits[1].allowed);
  }

  std::int64_t used(const Rule& rule, Micros at) {
    return load(rule, single("early", rule, 1, at, true).limits[0].before);
  }

 private:
  static constexpr std::array<std::string_view, 4> rival_policies{"a", "b", "c", "d"};

  static store::Transaction charge_of(std::string_view policy, const std::string& subject, const Rule& rule,
                                      std::int64_t cost, Micros at) {
    store::Transaction transaction;
    add_limit(transaction, policy, subject, rule, cost);
    transaction.time = new_year + at;
    return transaction;
  }

  Rig rig_{StoreKind::redis};
  std::size_t races_ = 0;
};

TEST_F(Refund, ReturnsTheChargeAndLeavesOthers) {
  for (const Algorithm algorithm : {Algorithm::token_bucket, Algorithm::fixed_window, Algorithm::sliding_log,
                                    Algorithm::sliding_counter}) {
    const Rule rule = rule_of("100/d", algorithm);
    single("early", rule, 10, 0s);
    lose_the_race(rule, 20, 1s, [&] { single("early", rule, 3, 2s); });
    EXPECT_EQ(used(rule, 3s), 13) << algorithms::definition(algorithm).name;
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
