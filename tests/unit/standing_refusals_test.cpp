#include "store/layers/standing_refusals.hpp"

#include "store/memory/memory_store.hpp"
#include "support.hpp"

namespace penstock::test {
namespace {

class Standing : public testing::Test {
 protected:
  [[nodiscard]] store::Transaction check_of(std::int64_t cost, const std::string& subject = "s") const {
    store::Transaction transaction;
    transaction.time = new_year;
    add_limit(transaction, "p", subject, rule, cost);
    return transaction;
  }

  // Runs the transaction on a store that works, at the start of the test's time.
  void run(const store::Transaction& transaction) {
    refusals.learn(transaction, run_now(store_, transaction), start_);
  }

  // The wait that would be advised this long after the start, if the refusal stands.
  std::optional<Micros> wait_at(Micros at, const store::Transaction& transaction) {
    store::LimitResult result;
    const store::LimitRequest& limit = transaction.limits[0];
    if (!refusals.recall(transaction, limit, result, start_ + at)) {
      return std::nullopt;
    }
    return std::max(result.blocked_for(limit),
                    of(rule).retry_after(rule, result.before, transaction.demand(limit)).value_or(Micros{}));
  }

  Rule rule = rule_of("10/10s");
  Alarm forgotten{"forgotten", Alarm::Severity::warning, "a refusal was forgotten"};
  store::StandingRefusals refusals{forgotten};

 private:
  Deadline start_ = Monotonic::now();
  store::memory::MemoryStore store_{{}};
};

TEST_F(Standing, ARefusalStandsUntilItsWaitEndsAtThatCostOrMore) {
  run(check_of(8));
  run(check_of(5));
  EXPECT_EQ(wait_at(1s, check_of(5)), 2s);
  EXPECT_EQ(wait_at(1s, check_of(6)), 3s);
  EXPECT_EQ(wait_at(3s - 1us, check_of(5)), 1us);
  EXPECT_EQ(wait_at(3s, check_of(5)), std::nullopt);
  EXPECT_EQ(wait_at(0s, check_of(2)), std::nullopt);
  EXPECT_EQ(wait_at(0s, check_of(5, "other")), std::nullopt);
}

TEST_F(Standing, ASmallerChargeLeavesItAndAResetEndsIt) {
  run(check_of(8));
  run(check_of(5));
  run(check_of(1));
  EXPECT_EQ(wait_at(0s, check_of(5)), 3s);
  store::Transaction reset = check_of(1);
  reset.operation = store::Reset{};
  run(reset);
  EXPECT_EQ(wait_at(0s, check_of(5)), std::nullopt);
}

TEST_F(Standing, ItDoesNotStandUnderOtherNumbers) {
  run(check_of(10));
  run(check_of(1));
  rule = rule_of("20/10s");
  EXPECT_EQ(wait_at(0s, check_of(15)), std::nullopt);
}

TEST_F(Standing, ABanStandsForAnyCostFromTheRefusalThatStartedIt) {
  static constexpr std::array<Micros, 1> steps{1h};
  const auto blocking = [&](std::int64_t cost) {
    store::Transaction transaction = check_of(cost);
    transaction.limits[0].block = {.steps = steps, .forget_after = 1h};
    return transaction;
  };
  run(blocking(8));
  run(blocking(5));
  EXPECT_EQ(wait_at(20min, blocking(1)), 40min);
  EXPECT_EQ(wait_at(1h, blocking(1)), std::nullopt);
}

TEST_F(Standing, TheTableIsBoundedAndSaysWhenItForgets) {
  constexpr int capacity = store::StandingRefusals::set_count * store::StandingRefusals::set_size;
  store::Outcome refused;
  refused.limits.push_back({.read = true, .before = of(rule).add(rule, of(rule).fresh(rule, new_year), 10)});
  const Deadline now = Monotonic::now();
  for (int i = 0; i < capacity + 1000; ++i) {
    refusals.learn(check_of(1, std::to_string(i)), refused, now);
  }
  EXPECT_GE(forgotten.count(), 1000);
}

}  // namespace
}  // namespace penstock::test
