// Policies in code, callbacks and holds.

#include <atomic>
#include <future>
#include <thread>

#include "support.hpp"

namespace penstock::test {
namespace {

class Embedded : public OnBothStores {
 protected:
  Limiter open(const std::vector<Policy>& policies) {
    LimiterOptions options{.store_timeout = 30s};
    if (GetParam() == StoreKind::redis) {
      options.store = redis_.emplace().url();
    }
    return must(Limiter::from_policies(policies, options));
  }

  static Policy quota(std::int64_t count) {
    return {.name = "api",
            .per = {"tenant"},
            .limits = {{.name = "year",
                        .numbers = {.rate = std::to_string(count) + "/366d"},
                        .algorithm = penstock::Algorithm::sliding_log}}};
  }

  static Policy slots() {
    Policy policy = quota(100);
    policy.limits.push_back({.name = "running",
                             .numbers = {.max = 1},
                             .algorithm = penstock::Algorithm::concurrency,
                             .per = {"global"}});
    return policy;
  }

  const Check acme_{.policies = {"api"}, .attributes = {{"tenant", "acme"}}};
  std::optional<RedisServer> redis_;
};

TEST_P(Embedded, AdmitCountsAsACheckDoes) {
  Policy policy = quota(3);
  policy.overrides = {{.when = {{"plan", {"a \"pro\", {really}"}}}, .limits = {{"year", {.rate = "9/366d"}}}},
                      {.when = {{"tenant", {"staff"}}}, .limits = {{"year", {.rate = "unlimited"}}}}};
  const Limiter limiter = open({policy});
  EXPECT_EQ(must(limiter.admit("api", {{"tenant", "acme"}}, 2)).remaining, 1);
  EXPECT_EQ(must(limiter.check(acme_)).limits.at(0).remaining, 0);
  const Admission refusal = must(limiter.admit("api", {{"tenant", "acme"}}));
  EXPECT_EQ(std::tuple(refusal.allowed, refusal.reason, refusal.limit),
            std::tuple(false, Reason::limited, 3));
  EXPECT_GT(refusal.retry_after, 365 * 24h);
  EXPECT_EQ(must(limiter.admit("api", {{"tenant", "acme"}, {"plan", "a \"pro\", {really}"}})).remaining, 5);
  EXPECT_EQ(must(limiter.admit("api", {{"tenant", "staff"}})).limit, 0);
  EXPECT_EQ(limiter.admit("apx", {{"tenant", "acme"}}).error().code, "unknown_policy");
  EXPECT_EQ(limiter.admit("api", {}).error().code, "missing_attribute");
  EXPECT_EQ(limiter.admit("api", {{"tenant", "acme"}}, 0).error().code, "bad_cost");
}

TEST_P(Embedded, ADecisionThatIsUsedAgainKeepsNothingOfTheLast) {
  const Limiter limiter = open({quota(1)});
  Decision decision;
  for (const std::size_t headers : {3U, 5U}) {
    ASSERT_FALSE(limiter.check(acme_, decision));
    EXPECT_EQ(decision.headers.size(), headers);
  }
  ASSERT_FALSE(limiter.check({.policies = {"api"}, .attributes = {{"tenant", "b"}}}, decision));
  EXPECT_EQ(std::tuple(decision.allowed, decision.headers.size(), decision.limits.at(0).subject),
            std::tuple(true, 3, "tenant=b"));
}

TEST_P(Embedded, EachCallbackIsCalledOnceBeforeTheLimiterIsGone) {
  std::atomic<int> allowed = 0;
  std::atomic<int> answered = 0;
  {
    const Limiter limiter = open({quota(100)});
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 250; ++i) {
          limiter.check_async(acme_, [&](const Result<Decision>& decision) {
            allowed += decision->allowed ? 1 : 0;
            ++answered;
          });
        }
      });
    }
  }
  EXPECT_EQ(std::pair(allowed.load(), answered.load()), std::pair(100, 1000));
}

TEST_P(Embedded, ACallbackGetsErrorsAndCannotDeadlock) {
  const Limiter limiter = open({quota(5)});
  std::string code;
  limiter.check_async({.policies = {"absent"}},
                      [&](const Result<Decision>& decision) { code = decision.error().code; });
  EXPECT_EQ(code, "unknown_policy");
  std::promise<std::string> nested;
  limiter.check_async(acme_, [&](const Result<Decision>& /*first*/) {
    const Result<Decision> second = limiter.check(acme_);
    nested.set_value(second ? "decided" : second.error().code);
  });
  EXPECT_EQ(nested.get_future().get(), redis_ ? "would_block" : "decided");
}

TEST_P(Embedded, AHoldFreesItsSlotWhenItEnds) {
  const Limiter limiter = open({slots()});
  Check costly = acme_;
  costly.cost = 10;
  const auto left = [&] {
    return must(limiter.check(
                    {.policies = {"api"}, .attributes = acme_.attributes, .dry_run = true, .hold = 1h}))
               .limits.at(0)
               .remaining +
           1;
  };
  {
    Hold first = must(limiter.hold(costly, 1h));
    const Hold moved = std::move(first);
    Hold second = must(limiter.hold(costly, 1h));
    EXPECT_EQ(std::pair(moved.allowed(), second.allowed()), std::pair(true, false));
    EXPECT_FALSE(must(second.cancel()));
  }
  EXPECT_EQ(left(), 90);
  Hold settled = must(limiter.hold(costly, 1h));
  EXPECT_TRUE(must(settled.settle(25)));
  EXPECT_FALSE(must(settled.cancel()));
  EXPECT_TRUE(must(must(limiter.hold(costly, 1h)).cancel()));
  EXPECT_EQ(left(), 65);
}

TEST_P(Embedded, AHoldMayOutliveItsLimiter) {
  Hold hold = must(open({slots()}).hold(acme_, 1h));
  EXPECT_TRUE(hold.allowed());
  EXPECT_FALSE(must(hold.settle()));
}

INSTANTIATE_TEST_SUITE_P(, Embedded, OnBothStores::kinds(), OnBothStores::name);

TEST(PoliciesInCode, AMistakeNamesItsPolicy) {
  const Policy good{.name = "good", .limits = {{.name = "minute", .numbers = {.rate = "5/min"}}}};
  const Policy bad{.name = "bad", .limits = {{.name = "minute", .numbers = {.rate = "5/min", .burst = 0}}}};
  EXPECT_EQ(Limiter::from_policies({good, bad}).error().message, "policy 'bad': burst is 0; use 1 or more");
  EXPECT_THAT(Limiter::from_policies({}).error().message, HasSubstr("no policies"));
  EXPECT_THAT(Limiter::from_policies({good}, {.max_keys = 0}).error().message, HasSubstr("max_keys"));
}

}  // namespace
}  // namespace penstock::test
