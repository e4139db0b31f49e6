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
    coverage.add(suggest_noon - 5h);
    for (int i = 0; i < minutes; ++i) {
      coverage.add(suggest_noon + 40min + std::chrono::minutes{i});
    }
    EXPECT_EQ(coverage.supports_hourly_limit(), minutes == 45);
  }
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
