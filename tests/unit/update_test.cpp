// Peeks, credits and throttles: what Envoy's service and CL.THROTTLE ask of the stores.

#include <deque>
#include <random>

#include "frontends/envoy/descriptors.hpp"
#include "frontends/resp/throttle.hpp"
#include "support.hpp"

namespace penstock::test {
namespace {

using algorithms::Wide;

class Update : public OnBothStores {
 protected:
  std::int64_t remaining_after(const Rule& rule, Micros at, std::int64_t cost, bool peek = false) {
    engine::Job job;
    add_limit(job.transaction(), "p", "s", rule, std::abs(cost)).peek = peek;
    job.transaction().time = new_year + at;
    if (cost < 0) {
      job.transaction().operation = store::Credit{};
    }
    rig_.decide({&job});
    EXPECT_FALSE(job.failed());
    return cost < 0 ? remaining_after(rule, at, 1, true) : job.verdict.limits.at(0).remaining.count;
  }

  Rig rig_{GetParam()};
};

TEST_P(Update, ACreditLowersWhatWasUsedDownToNothing) {
  for (const Algorithm algorithm : {Algorithm::token_bucket, Algorithm::fixed_window, Algorithm::sliding_log,
                                    Algorithm::sliding_counter}) {
    const Rule rule = rule_of("10/10d", algorithm);
    EXPECT_EQ(remaining_after(rule, 0s, -3), 10) << algorithms::definition(algorithm).name;
    EXPECT_EQ(remaining_after(rule, 0s, 4), 6);
    EXPECT_EQ(remaining_after(rule, 1s, 3), 3);
    EXPECT_EQ(remaining_after(rule, 2s, -5), 8);
    EXPECT_EQ(remaining_after(rule, 3s, -99), 10);
    EXPECT_EQ(remaining_after(rule, 4s, 10), 0);
  }
}

TEST_P(Update, ACreditTakesALogsNewestEntries) {
  const Rule rule = rule_of("10/10s", Algorithm::sliding_log);
  remaining_after(rule, 0s, 4);
  remaining_after(rule, 5s, 3);
  remaining_after(rule, 6s, 2);
  EXPECT_EQ(remaining_after(rule, 7s, -3), 4);
  EXPECT_EQ(remaining_after(rule, 10s, 1, true), 8);
  EXPECT_EQ(remaining_after(rule, 11s, -1), 9);
  EXPECT_EQ(remaining_after(rule, 15s, 1, true), 10);
}

TEST_P(Update, APeekMustFitButIsNotCharged) {
  const Rule rule = rule_of("2/10d", Algorithm::sliding_log);
  const auto both = [&] {
    engine::Job job;
    add_limit(job.transaction(), "p", "s", rule).peek = true;
    add_limit(job.transaction(), "p", "other", rule);
    job.transaction().time = new_year;
    rig_.decide({&job});
    return std::tuple(job.verdict.allowed(), job.verdict.limits[0].remaining.count,
                      job.verdict.limits[1].remaining.count);
  };
  EXPECT_EQ(both(), std::tuple(true, 2, 1));
  remaining_after(rule, 0s, 2);
  EXPECT_EQ(both(), std::tuple(false, 0, 1));
}

// redis-cell's arithmetic, on a theoretical arrival time in nanoseconds.
std::string cell_reply(Wide& arrival, Wide now, std::int64_t burst, std::int64_t count, std::int64_t period,
                       std::int64_t quantity) {
  const auto seconds = [](Wide span) { return static_cast<std::int64_t>((span / 1'000'000 + 999) / 1000); };
  const Wide interval = Wide{period} * 1'000'000'000 / count;
  const Wide tolerance = interval * (burst + 1);
  const Wide next = std::max(arrival, now) + interval * quantity;
  const bool limited = next - tolerance > now;
  arrival = limited ? std::max(arrival, now) : next;
  std::string reply = "*5\r\n";
  for (const std::int64_t number :
       {std::int64_t{limited}, burst + 1,
        static_cast<std::int64_t>(std::max<Wide>(tolerance - (arrival - now), 0) / interval),
        limited && quantity <= burst + 1 ? seconds(next - tolerance - now) : -1, seconds(arrival - now)}) {
    reply += ':' + std::to_string(number) + "\r\n";
  }
  return reply;
}

TEST_P(Update, AThrottleAnswersAsRedisCellsArithmeticDoes) {
  const policy::PolicySet set;
  for (unsigned seed = 1; seed <= 40; ++seed) {
    std::mt19937_64 chance(seed);
    const auto pick = [&](std::initializer_list<std::int64_t> among) {
      return among.begin()[chance() % among.size()];
    };
    const std::string key = std::to_string(seed);
    Wide arrival = 0;
    Instant now = new_year;
    for (int round = 0; round < 40; ++round) {
      now += Micros{pick({0, 1, 333'333, 1'000'000, 8'571'428, 90'000'000})};
      const std::int64_t burst = pick({0, 2, 15, 999});
      const std::int64_t count = pick({1, 3, 7, 999'999'937});
      const std::int64_t period = seed % 8 == 0 ? pick({60, 3'000'000}) : pick({1, 60});
      const std::int64_t quantity = pick({0, 1, 1, 1, 3, 17, 5000});
      const std::array texts{std::to_string(burst), std::to_string(count), std::to_string(period),
                             std::to_string(quantity)};
      const server::resp::Throttle throttle =
          must(server::resp::read_throttle({"CL.THROTTLE", key, texts[0], texts[1], texts[2], texts[3]}));
      std::deque<engine::Job> jobs(static_cast<std::size_t>(pick({1, 1, 4})));  // Together, they coalesce.
      std::vector<engine::Job*> batch;
      for (engine::Job& job : jobs) {
        fill_job(job, set, key, store::Key::suffix_for_throttle(0), throttle);
        job.transaction().time = now;
        batch.push_back(&job);
      }
      rig_.decide(batch);
      for (const engine::Job& job : jobs) {
        std::string reply;
        server::resp::append_reply(reply, job, throttle.quantity);
        ASSERT_EQ(reply, cell_reply(arrival, Wide{unix_micros(now)} * 1000, burst, count, period, quantity))
            << "seed " << seed << ", round " << round;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Update, OnBothStores::kinds(), OnBothStores::name);

TEST(Wildcard, MatchesAnyRunAnywhere) {
  for (const auto& [pattern, text] : {std::pair("*", ""),
                                      {"a*", "a"},
                                      {"*b", "ab"},
                                      {"a*b*c", "abbc"},
                                      {"**", "x"},
                                      {"/v1/*/x/*", "/v1/a/b/x/"},
                                      {"*a*a*", "aa"}}) {
    EXPECT_TRUE(server::envoy::matches_wildcard(pattern, text)) << pattern;
  }
  for (const auto& [pattern, text] :
       {std::pair("a*a", "a"), {"a*", "ba"}, {"*a", "ab"}, {"*b*a*", "ab"}, {"a*b*b", "ab"}}) {
    EXPECT_FALSE(server::envoy::matches_wildcard(pattern, text)) << pattern;
  }
}

}  // namespace
}  // namespace penstock::test
