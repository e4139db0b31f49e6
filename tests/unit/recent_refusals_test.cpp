#include "engine/recent_refusals.hpp"

#include <gtest/gtest.h>

#include "config/config.hpp"
#include "engine/worker.hpp"
#include "frontends/admin/given_attributes.hpp"
#include "server/refusal_report.hpp"

namespace penstock {
namespace {

using namespace std::chrono_literals;
using engine::RecentRefusal;
using server::admin::GivenAttribute;
using Form = GivenAttribute::Form;
using Attributes = std::vector<GivenAttribute>;

const std::string hash = "#" + std::string(32, 'a');

Attributes typed(std::string_view query) {
  return *server::admin::parse_query(query, {"tenant", "plan", "ip"});
}

TEST(TypedLookUp, SplitsOnlyBeforeAKnownName) {
  const Attributes both{{"tenant", "acme"}, {"plan", "pro"}};
  for (const std::string_view query :
       {"tenant=acme,plan=pro", " tenant=acme, plan=pro\n", "tenant=acme  plan=pro"}) {
    EXPECT_EQ(typed(query), both) << query;
  }
  EXPECT_EQ(typed("tenant=Smith, Jones=Co %41,ip=::1"),
            (Attributes{{"tenant", "Smith, Jones=Co %41"}, {"ip", "::1"}}));
  EXPECT_EQ(typed("tenant=a,"), (Attributes{{"tenant", "a,"}}));
}

TEST(TypedLookUp, TellsABareValueFromAPair) {
  for (const char* const bare : {"acme", "YWJj=", "YQ==", "a b=c", "=x", "c2VjcmV0=abc"}) {
    EXPECT_EQ(typed(bare), (Attributes{{"", bare}}));
  }
  EXPECT_EQ(typed("tenat=acme"), (Attributes{{"tenat", "acme"}}));
  EXPECT_EQ(typed(hash), (Attributes{{"", hash, Form::hash}}));
  EXPECT_EQ(typed("global"), Attributes{});
}

TEST(WrittenSubject, IsDecodedOnce) {
  EXPECT_EQ(*server::admin::parse_subject("a=%2541%2C,b=,c=" + hash + ",d=%23x=y"),
            (Attributes{{"a", "%41,", Form::clean},
                        {"b", "", Form::clean},
                        {"c", hash, Form::hash},
                        {"d", "#x=y", Form::clean}}));
  for (const std::string_view bad : {"", "a", "=x", "a=1,,b=2", "a=#x"}) {
    EXPECT_FALSE(server::admin::parse_subject(bad)) << bad;
  }
}

class Refusals : public testing::Test {
 protected:
  // Every check costs more than the limit holds, and so is refused.
  void refuse(const std::string& tenant, Micros at, const std::vector<std::string>& scopes = {}) {
    const policy::PolicySet& set = *config_.policies;
    resolver_.keep_provenance();
    resolver_.start(set);
    resolver_.add_policy(0);
    resolver_.set_cost(9);
    resolver_.set_attribute(set.attribute_ids.at("tenant"), tenant);
    resolver_.set_list(set.attribute_ids.at("scope"), scopes);
    ASSERT_FALSE(resolver_.add_to(job_.start()));
    engine::Worker::run_in_memory(*engine_, job_);
    recent_.add(job_.transaction(), job_.outcome(), job_.verdict, start + at);
  }

  std::vector<RecentRefusal> listed(Micros at, std::size_t most = 32) const {
    return engine::RecentRefusals::gather(std::array{&recent_}, start + at, most, {}).refusals;
  }

 private:
  static constexpr Instant start = std::chrono::sys_days{std::chrono::year{2030} / 1 / 1};

  config::Config config_ = *config::load_text(
      "policies: {api: {per: tenant, limits: {a: 1/min}, overrides: [{when: {scope: bulk}, limits: {a: "
      "5/min}}]}}",
      "policy");
  std::unique_ptr<engine::Engine> engine_ = *engine::Engine::open(config_.store, config_.policies);
  policy::Resolver resolver_;
  engine::Job job_;
  engine::RecentRefusals recent_;
};

TEST_F(Refusals, AddUpOverTwoPeriodsWithTheFactsOfTheLast) {
  refuse("acme", 4min);
  refuse("acme", 6min, {"read", "bulk"});
  const RecentRefusal both = listed(9min).at(0);
  EXPECT_EQ(std::tuple(both.count, both.rate, both.when, both.context),
            std::tuple(2, "5/min", "scope is 'bulk'", "scope=,scope=bulk,tenant=acme"));
  EXPECT_EQ(listed(10min).at(0).count, 1);
  EXPECT_TRUE(listed(15min).empty());
}

TEST_F(Refusals, KeepTheirOwnFactsThroughAFlood) {
  for (int i = 0; i < 5000; ++i) {
    refuse("light-" + std::to_string(i), i * 1ms);
    if (i % 10 == 0) {
      refuse("heavy", i * 1ms, {"bulk"});
    }
  }
  const std::vector<RecentRefusal> refusals = listed(1min, 1);
  ASSERT_EQ(refusals.size(), 2);
  EXPECT_EQ(std::tuple(refusals[0].count, refusals[0].context),
            std::tuple(500, "scope=,scope=bulk,tenant=heavy"));
  EXPECT_EQ(refusals[1].context, "scope=,tenant=light-4999");
  for (const RecentRefusal& refusal : listed(1min, 256)) {
    EXPECT_TRUE(refusal.context.value_or("").ends_with(refusal.subject));
  }
}

TEST_F(Refusals, MakeAReportThatFitsAndReadsBack) {
  for (int i = 0; i < 100; ++i) {
    refuse("tenant, \"" + std::to_string(i), i * 1ms);
  }
  const std::vector<RecentRefusal> refusals = listed(1min, 256);
  const std::string report = server::write_refusal_report({refusals}, 2000);
  const auto [read, is_complete] = *server::read_refusal_report(report);
  EXPECT_FALSE(is_complete);
  EXPECT_LE(report.size(), 2000);
  ASSERT_GE(read.size(), 2);
  EXPECT_EQ(server::to_json(read[0]), server::to_json(refusals[0]));
  EXPECT_EQ(read[1].subject, "tenant=tenant%2C \"99");
  EXPECT_FALSE(server::read_refusal_report(report.substr(0, report.size() - 1)));
}

TEST_F(Refusals, OfAnUnknownKindCostOnlyTheirOwnEntry) {
  refuse("a", 0ms);
  refuse("b", 0ms);
  std::string report = server::write_refusal_report({listed(1min)}, 2000);
  EXPECT_TRUE(server::read_refusal_report(report)->is_complete);
  report.replace(report.find("cost_too_high"), 4, "next");
  const auto [read, is_complete] = *server::read_refusal_report(report);
  EXPECT_EQ(std::tuple(read.size(), is_complete), std::tuple(1, false));
}

}  // namespace
}  // namespace penstock
