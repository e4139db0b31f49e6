#include "support.hpp"

namespace penstock::test {
namespace {

constexpr std::optional<Micros> never = std::nullopt;

struct Moment {
  Micros at{};
  std::int64_t cost = 1;
  std::string plan{};
  std::optional<Micros> max_delay{};
  std::optional<Micros> retry_after = Micros::zero();
  std::int64_t remaining = 0;
  Micros delay{};
};

class Timeline : public OnBothStores {
 protected:
  void expect_timeline(const std::string& limit, const std::vector<Moment>& moments,
                       const std::string& pro = "unlimited") {
    const config::Config config =
        must(config::load_text("policies: {p: {per: global, limits: {l: " + limit +
                                   "}, overrides: [{when: {plan: pro}, limits: {l: " + pro + "}}]}}",
                               "test"));
    for (const Moment& moment : moments) {
      SCOPED_TRACE("moment " + std::to_string(&moment - moments.data()));
      const Decision decision = rig->check(*config.policies,
                                           {.policies = {"p"},
                                            .attributes = {{"plan", moment.plan}},
                                            .cost = moment.cost,
                                            .max_delay = moment.max_delay},
                                           moment.at);
      EXPECT_EQ(decision.allowed, moment.retry_after == Micros::zero());
      EXPECT_EQ(decision.retry_after.value_or(-1us).count(), moment.retry_after.value_or(-1us).count());
      EXPECT_EQ(decision.limits.at(0).remaining, moment.remaining);
      EXPECT_EQ(decision.delay.count(), moment.delay.count());
    }
  }

  std::unique_ptr<Rig> rig = std::make_unique<Rig>(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Stores, Timeline, OnBothStores::kinds(), OnBothStores::name);

TEST_P(Timeline, ABucketsWaitRoundsUpAndRefusalsLoseNothing) {
  expect_timeline("3/s", {{.cost = 3},
                          {.retry_after = 333'334us},
                          {.at = 333'333us, .retry_after = 1us},
                          {.at = 333'334us},
                          {.at = 1s, .cost = 2},
                          {.at = 1h, .cost = 4, .retry_after = never, .remaining = 3}});
}

TEST_P(Timeline, TheWidestBucketStaysExact) {
  expect_timeline(
      "999999999989/366d",
      {{.cost = 999'999'999'989},
       {.at = 183 * 24h, .cost = 499'999'999'995, .retry_after = 16us, .remaining = 499'999'999'994},
       {.at = 183 * 24h + 16us, .cost = 499'999'999'995}});
}

TEST_P(Timeline, ABucketDrainsAtTheRateOfItsLastCharge) {
  expect_timeline("1/s",
                  {{.cost = 10, .plan = "pro"},
                   {.at = 100ms, .retry_after = 900ms},
                   {.at = 1s},
                   {.at = 1s, .retry_after = 1s}},
                  "10/s");
}

TEST_P(Timeline, AnEarlierCheckIsDecidedAtTheLastCharge) {
  expect_timeline("1/s", {{.at = 10s}, {.at = 2s, .retry_after = 1s}});
}

TEST_P(Timeline, AFixedWindowOpensExactlyOnTheBoundary) {
  expect_timeline(
      "{rate: 2/100ms, algorithm: fixed_window}",
      {{.at = 50ms, .cost = 2}, {.at = 99'999us, .retry_after = 1us}, {.at = 100ms, .remaining = 1}});
}

TEST_P(Timeline, ACalendarDayCanHave23Hours) {
  constexpr Micros march_29 = 87 * 24h - 1h;
  expect_timeline("{rate: 1/day, algorithm: fixed_window, timezone: Europe/Berlin}",
                  {{.at = march_29 - 1us},
                   {.at = march_29},
                   {.at = march_29, .retry_after = 23h},
                   {.at = march_29 + 23h}});
}

TEST_P(Timeline, ACalendarWeekStartsOnMonday) {
  expect_timeline("{rate: 1/week, algorithm: fixed_window}", {{}, {.retry_after = 4 * 24h}});
}

TEST_P(Timeline, ACalendarMonthFollowsItsLength) {
  expect_timeline("{rate: 1/month, algorithm: fixed_window}",
                  {{.at = 31 * 24h}, {.at = 31 * 24h, .retry_after = 28 * 24h}});
}

TEST_P(Timeline, RaisingAndLoweringALimitKeepsWhatWasUsed) {
  expect_timeline(
      "{rate: 2/min, algorithm: fixed_window}",
      {{.cost = 4, .plan = "pro", .remaining = 6}, {.retry_after = 1min}, {.plan = "pro", .remaining = 5}},
      "10/min");
}

TEST_P(Timeline, ALogWaitsForEnoughWeightToLeave) {
  expect_timeline("{rate: 5/10s, algorithm: sliding_log}",
                  {{.remaining = 4},
                   {.at = 1s, .remaining = 3},
                   {.at = 2s, .cost = 3},
                   {.at = 3s, .cost = 2, .retry_after = 8s},
                   {.at = 11s - 1us, .cost = 2, .retry_after = 1us, .remaining = 1},
                   {.at = 11s, .cost = 2}});
}

TEST_P(Timeline, AFullLogKeepsItsLimitByCountingLonger) {
  rig = std::make_unique<Rig>(GetParam(), 2);
  expect_timeline("{rate: 3/10s, algorithm: sliding_log}",
                  {{.remaining = 2},
                   {.at = 1s, .remaining = 1},
                   {.at = 2s},
                   {.at = 3s, .retry_after = 7s},
                   {.at = 11s, .cost = 2, .retry_after = 1s, .remaining = 1}});
}

TEST_P(Timeline, ACountersWaitReachesIntoTheNextWindow) {
  expect_timeline("{rate: 10/min, algorithm: sliding_counter}", {{.at = 30s, .cost = 10},
                                                                 {.at = 30s, .retry_after = 36s},
                                                                 {.at = 66s - 1us, .retry_after = 1us},
                                                                 {.at = 66s}});
}

TEST_P(Timeline, ALeakyBucketPacesAndRefusesWhoCannotWait) {
  expect_timeline("{rate: 10/s, algorithm: leaky_bucket, queue: 2}",
                  {{.remaining = 2},
                   {.max_delay = 99ms, .retry_after = 1ms, .remaining = 2},
                   {.max_delay = 100ms, .remaining = 1, .delay = 100ms},
                   {.delay = 200ms},
                   {.retry_after = 100ms}});
}

TEST_P(Timeline, AFasterPlanDoesNotOvertakeTheQueue) {
  expect_timeline("{rate: 1/s, algorithm: leaky_bucket, queue: 2}",
                  {{.remaining = 2},
                   {.plan = "pro", .max_delay = 500ms, .retry_after = 500ms, .remaining = 2},
                   {.plan = "pro", .remaining = 1, .delay = 1s}},
                  "10/s");
}

TEST_P(Timeline, AZeroRateRefusesAll) { expect_timeline("0/min", {{.retry_after = never}}); }

}  // namespace
}  // namespace penstock::test
