#include "store/layers/deny_cache.hpp"

#include "support.hpp"

namespace penstock::test {
namespace {

class Remembered : public testing::Test {
 protected:
  static store::Transaction check_of(std::string_view rate, std::int64_t cost = 1) {
    store::Transaction transaction;
    add_limit(transaction, "p", "s", rule_of(rate), cost);
    return transaction;
  }

  // A refusal by an empty bucket, sent at 0 and received at 10 ms.
  void remember(std::string_view rate) {
    is_up_ = true;
    ASSERT_FALSE(run_now(cache_, check_of(rate)).limits[0].allowed);
    is_up_ = false;
  }

  // The store is down by now, so only the cache can answer.
  store::LimitResult ask(const store::Transaction& transaction, Micros at) {
    now_ = start + at;
    return run_now(cache_, transaction).limits[0];
  }
  bool answers(const store::Transaction& transaction, Micros at) { return ask(transaction, at).read; }

  store::LastWrites writes;
  Deadline start = Monotonic::now();

 private:
  void refuse(store::Completion completion) {
    if (!is_up_) {
      completion.fail(store::StoreFailure::unavailable);
      return;
    }
    const Rule& rule = completion.transaction().limits[0].rule;
    completion.outcome().limits[0] = {
        .read = true, .before = of(rule).add(rule, of(rule).fresh(rule, new_year), rule.capacity)};
    evaluate(completion.transaction(), completion.outcome());
    now_ += 10ms;
    completion.complete();
  }

  bool is_up_ = false;
  Deadline now_ = start;
  FakeStore store_{[this](store::Completion completion) { refuse(std::move(completion)); }};
  store::DenyCache cache_{store_, writes, nullptr, [this] { return now_; }};
};

TEST_F(Remembered, ARefusalEndsAtItsRetryTimeAndNeverAdvisesTooShortAWait) {
  remember("4/s");
  const store::LimitResult result = ask(check_of("4/s"), 110ms);
  ASSERT_TRUE(result.read);
  const Rule rule = rule_of("4/s");
  EXPECT_EQ(of(rule).retry_after(rule, result.before, {}), 150ms);
  EXPECT_TRUE(answers(check_of("4/s"), 250ms - 1us));
  EXPECT_FALSE(answers(check_of("4/s"), 250ms));
}

TEST_F(Remembered, ARefusalLastsASecondAtMost) {
  remember("1/h");
  EXPECT_TRUE(answers(check_of("1/h"), 1s - 1us));
  EXPECT_FALSE(answers(check_of("1/h"), 1s));
}

TEST_F(Remembered, OnlyTheSameCheckIsAnsweredAndACountedChargeEndsThat) {
  remember("4/h");
  EXPECT_FALSE(answers(check_of("4/h", 2), 20ms));
  EXPECT_FALSE(answers(check_of("3/h"), 20ms));
  store::Transaction dry = check_of("4/h");
  dry.charge().dry_run = true;
  EXPECT_FALSE(answers(dry, 20ms));
  EXPECT_TRUE(answers(check_of("4/h"), 20ms));
  writes.note(dry.limits[0].key, start + 20ms);
  EXPECT_FALSE(answers(check_of("4/h"), 20ms));
}

TEST_F(Remembered, AWriteThatIsAnsweredWhileTheRefusalTravelsEndsIt) {
  writes.note(check_of("4/h").limits[0].key, start + 5ms);
  remember("4/h");
  EXPECT_FALSE(answers(check_of("4/h"), 20ms));
}

}  // namespace
}  // namespace penstock::test
