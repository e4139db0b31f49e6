#include <gmock/gmock.h>

#include <boost/json/value.hpp>

#include "replay/refused_subjects.hpp"
#include "replay/suggest/coverage.hpp"
#include "replay/suggest/outliers.hpp"

namespace penstock::test {
namespace {

using namespace replay;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr Instant suggest_noon = Instant{1'772'366'400s};

void add_requests(PeakTracker& tracker, PolicyKind kind, const std::string& subject, int count,
                  Instant time = suggest_noon) {
  for (int i = 0; i < count; ++i) {
    ASSERT_TRUE(tracker.add(kind, subject, time).has_value());
  }
}

TEST(PeakTracker, WeighsThePreviousWindowAsTheSlidingCounterDoes) {
  PeakTracker tracker;
  add_requests(tracker, default_kind, "a", 10);
  add_requests(tracker, default_kind, "a", 8, suggest_noon + 90s);
  EXPECT_THAT(tracker.entries(default_kind).front().peak, ElementsAre(13, 18));
}

TEST(PeakTracker, TakesNoNewEntryOnceFull) {
  PeakTracker tracker(2);
  EXPECT_EQ(tracker.add(default_kind, "a", suggest_noon), 0U);
  EXPECT_EQ(tracker.add(static_kind, "a", suggest_noon), 0U);
  EXPECT_EQ(tracker.add(login_kind, "a", suggest_noon), std::nullopt);
  EXPECT_EQ(tracker.add(default_kind, "b", suggest_noon), std::nullopt);
  EXPECT_EQ(tracker.add(default_kind, "a", suggest_noon), 0U);
  EXPECT_THAT(tracker.subjects(), ElementsAre("a"));
}

TEST(Coverage, AnHourlyLimitNeeds45ActiveMinutesInAnyHour) {
  for (const int minutes : {44, 45}) {
    Coverage coverage;
    for (int i = 0; i < minutes; ++i) {
      coverage.add(suggest_noon + 40min + std::chrono::minutes{i});
      coverage.add(suggest_noon - 5h + std::chrono::minutes{i});
    }
    EXPECT_EQ(coverage.supports_hourly_limit(), minutes == 45);
  }
}

TEST(Coverage, AStrayLineDoesNotLengthenALog) {
  for (const auto& [length, stray, warning] :
       std::vector<std::tuple<Micros, Micros, std::string>>{{30s, -48h, "less than a minute"},
                                                            {45min, -48h, "less than an hour"},
                                                            {45min, 48h, "less than an hour"},
                                                            {45min, -20min, "less than an hour"},
                                                            {3h, -48h, "less than a day"}}) {
    Coverage coverage;
    coverage.add(suggest_noon + stray);
    for (int i = 0; i < 1000; ++i) {
      coverage.add(suggest_noon + length * i / 1000);
    }
    EXPECT_THAT(coverage.warnings(),
                ElementsAre(HasSubstr("Apart from long pauses, the log covers " + warning)));
    EXPECT_EQ(coverage.supports_hourly_limit(), length == 3h);
  }
}

TEST(Coverage, KeepsABoundedNumberOfMinutes) {
  Coverage coverage;
  for (std::size_t i = 0; i < Coverage::max_minutes; ++i) {
    coverage.add(suggest_noon + 3h * static_cast<int>(i));
  }
  for (int i = 0; i < 120; ++i) {
    coverage.add(suggest_noon - std::chrono::minutes{i});
  }
  EXPECT_FALSE(coverage.supports_hourly_limit());
  EXPECT_EQ(coverage.requests(), Coverage::max_minutes + 120);
}

// 600 subjects fetch static files, so the share lets 3 be refused. The default policy has 150 of them, and
// these heavy ones.
std::vector<SuggestedPolicy> policies_with(const std::vector<int>& heavy, int static_abusers = 0) {
  PeakTracker tracker;
  for (int i = 0; i < 600; ++i) {
    add_requests(tracker, static_kind, std::to_string(i), i < static_abusers ? 1000 : 1 + i / 10 + i / 597);
    add_requests(tracker, default_kind, std::to_string(i), i < 150 ? 2 : 0);
  }
  for (std::size_t i = 0; i < heavy.size(); ++i) {
    add_requests(tracker, default_kind, "heavy" + std::to_string(i), heavy[i]);
  }
  return choose_limits(tracker, {.share = 995'000, .headroom = 500'000, .hourly = true});
}

TEST(ChooseLimits, ASmallPolicyGetsTheShareThatOthersLeaveUnused) {
  for (const std::vector<int>& heavy :
       std::vector<std::vector<int>>{{3000}, {3000, 2900, 2800}, {900, 300, 100}}) {
    const SuggestedPolicy policy = policies_with(heavy).front();
    ASSERT_EQ(policy.limits.size(), 2U);
    EXPECT_EQ(policy.limits[0].count, 30);
    EXPECT_EQ(policy.limits[1].count, 150);
    EXPECT_FALSE(policy.skew);
  }
}

TEST(ChooseLimits, TheUnusedShareIsNotSpentOnSubjectsThatAreCloseToTheRest) {
  const SuggestedPolicy policy =
      policies_with({100, 90, 80, 70, 60, 50, 40, 30, 25, 20, 18, 16, 14, 12, 10, 8, 7}).front();
  EXPECT_EQ(policy.limits[0].count, 150);
  EXPECT_FALSE(policy.skew);
}

TEST(ChooseLimits, ASubjectFarAboveTheRestIsReportedOnceTheShareIsUsedUp) {
  const std::vector<SuggestedPolicy> policies = policies_with({3000}, 3);
  EXPECT_EQ(policies[0].limits[0].count, 30);
  EXPECT_FALSE(policies[0].skew);
  EXPECT_EQ(policies[1].limits[0].count, 1500);
  EXPECT_THAT(policies[1].skew, testing::Optional(testing::FieldsAre(short_window, 1000, 3U, 61)));
}

TEST(ChooseLimits, LeavesOutAnHourlyLimitThatAddsNothing) {
  PeakTracker tracker;
  for (int minute = 0; minute < 60; ++minute) {
    add_requests(tracker, default_kind, "a", 1, suggest_noon + std::chrono::minutes{minute});
    add_requests(tracker, default_kind, "a", 39, suggest_noon + std::chrono::minutes{minute} + 59'999ms);
  }
  // The peaks are 41 a minute and 2,400 an hour.
  const auto counts = [&](std::int64_t headroom) {
    const auto policies = choose_limits(tracker, {.share = million, .headroom = headroom, .hourly = true});
    std::vector<std::int64_t> found;
    std::ranges::transform(policies[0].limits, std::back_inserter(found), &SuggestedLimit::count);
    return found;
  };
  EXPECT_THAT(counts(0), ElementsAre(41, 2400));
  // The hour's count would be rounded up to 11,000, which is above 60 times 180.
  EXPECT_THAT(counts(3'250'000), ElementsAre(180));
}

TEST(ChooseLimits, StopsNoMoreSubjectsThanTheFileCanName) {
  PeakTracker tracker;
  for (int i = 0; i < 6000; ++i) {
    add_requests(tracker, default_kind, "heavy" + std::to_string(i), i < 100 ? 80 : 40);
    add_requests(tracker, default_kind, "light" + std::to_string(i), 1);
  }
  // The share alone would stop all 6,000.
  const auto policies = choose_limits(tracker, {.share = million / 4, .headroom = 0, .hourly = false});
  SubjectSet refused;
  add_outliers(refused, tracker, policies);
  EXPECT_EQ(policies[0].limits[0].count, 40);
  EXPECT_EQ(refused.size(), 100U);
}

TEST(DescribeOutliers, CountsThoseBeyondTheBound) {
  PeakTracker tracker;
  SubjectSet refused;
  for (SubjectId subject = 0; subject < max_outliers + 7; ++subject) {
    add_requests(tracker, default_kind, std::to_string(subject), 1);
    refused.add(subject);
  }
  const std::string text = describe_outliers(refused, tracker, {}, "a crowd");
  EXPECT_THAT(text, HasSubstr("#   and 7 more: a crowd\n"));
  EXPECT_EQ(std::ranges::count(text, '\n'), max_outliers + 3);
}

TEST(RefusedSubjects, CountsByLimitAddUpAfterSubjectsAreForgotten) {
  RefusedSubjects subjects(8);
  const auto refuse = [&](const std::string& subject, std::string_view name) {
    store::LimitRequest limit;
    limit.policy = "api";
    limit.name = name;
    limit.key.assign("api", subject, "");
    subjects.add(limit, suggest_noon);
  };
  for (int i = 0; i < 1000; ++i) {
    refuse("heavy", i % 4 == 0 ? "day" : "minute");
    refuse("light" + std::to_string(i % 13), "minute");
    refuse("once" + std::to_string(i), "day");
  }
  const boost::json::object described = subjects.describe(8);
  EXPECT_FALSE(described.at("exact").as_bool());
  const boost::json::array& top = described.at("top").as_array();
  EXPECT_EQ(top.at(0).at("limits").at(0).at("refused").as_int64(), 750);
  EXPECT_EQ(top.at(0).at("limits").at(1).at("refused").as_int64(), 250);
  for (const boost::json::value& subject : std::span(top).subspan(1)) {
    EXPECT_EQ(subject.at("limits").at(0).at("refused").as_int64(), subject.at("requests").as_int64());
  }
}

}  // namespace
}  // namespace penstock::test
