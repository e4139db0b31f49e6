#include <atomic>
#include <map>
#include <thread>

#include "support.hpp"

namespace penstock::test {
namespace {

using Attributes = std::vector<std::pair<std::string, std::string>>;
using Headers = std::map<std::string, std::string>;

Limiter at_new_year(const std::string& yaml) {
  return must(Limiter::from_yaml(yaml, {.clock = [] { return new_year; }}));
}

Headers headers_of(const Decision& decision) { return {decision.headers.begin(), decision.headers.end()}; }

TEST(Subjects, DifferentValuesNeverShareOne) {
  const Limiter limiter = at_new_year("policies: {p: {per: [a, b], fallback: ip, limits: {l: 1/h}}}");
  const std::string hashed =
      must(limiter.check({.policies = {"p"}, .attributes = {{"a", "\xff"}, {"b", "y"}}, .dry_run = true}))
          .limits[0]
          .subject;
  const std::vector<Attributes> callers{
      {{"a", "x,b=y"}, {"b", "z"}},
      {{"a", "x"}, {"b", "y,b=z"}},
      {{"a", "x%2Cb=y"}, {"b", "z"}},
      {{"a", "}{"}, {"b", "\n"}},
      {{"a", "\xff"}, {"b", "y"}},
      {{"a", "\xfe"}, {"b", "y"}},
      {{"a", hashed.substr(2, 33)}, {"b", "y"}},
      {{"a", std::string(5000, 'x')}, {"b", "y"}},
      {{"a", std::string(5001, 'x')}, {"b", "y"}},
      {{"a", "192.0.2.1"}, {"b", "y"}},
      {{"ip", "192.0.2.1"}, {"b", "y"}},
      {{"ip", "192.0.2.1"}, {"a", "y"}},
      {{"ip", "192.0.2.1"}},
  };
  for (const Attributes& attributes : callers) {
    const Decision decision = must(limiter.check({.policies = {"p"}, .attributes = attributes}));
    EXPECT_TRUE(decision.allowed) << decision.limits.at(0).subject;
    EXPECT_THAT(decision.limits.at(0).subject, testing::MatchesRegex("[ -z]{1,50}"));
  }
}

TEST(Subjects, AreCanonical) {
  const Limiter limiter = at_new_year(R"(
attributes: {email: {fold_case: true}, key: {secret: true}}
policies: {ip: {limits: {l: 1/h}}, email: {per: email, limits: {l: 1/h}}, key: {per: key, limits: {l: 1/h}}})");
  const auto subject = [&](const std::string& name, const std::string& value) {
    const Result<Decision> decision = limiter.check({.policies = {name}, .attributes = {{name, value}}});
    return decision ? decision->limits.at(0).subject : decision.error().code;
  };
  for (const char* ip :
       {"192.0.2.1", "192.0.2.1:80", "::ffff:192.0.2.1", "[::FFFF:c000:201]:80", " 192.0.2.1 "}) {
    EXPECT_EQ(subject("ip", ip), "ip=192.0.2.1");
  }
  EXPECT_EQ(subject("ip", "[2001:DB8:0:1:a::7%eth0]:443"), "ip=2001:db8:0:1::/64");
  for (const char* ip : {"192.0.2", "192.0.2.01", "192.0.2.1:x", "[::1", "unknown", "1.1.1.1,2.2.2.2"}) {
    EXPECT_EQ(subject("ip", ip), "bad_attribute") << ip;
  }
  EXPECT_EQ(subject("email", "\u00a0STRA\u00dfE@E\u0301.org "), "email=strasse@\u00e9.org");
  EXPECT_EQ(subject("email", "  "), "missing_attribute");
  EXPECT_THAT(subject("key", "hunter2"), testing::MatchesRegex("key=#[0-9a-f]{32}"));
}

TEST(Routes, OtherSpellingsMeetTheSameRoute) {
  const Limiter limiter = at_new_year(R"(
policies: {a: &a {per: route, limits: {l: 1000/h}}, b: *a, c: *a, all: {per: global, limits: {l: 1000/h}}}
always: [all]
routes:
  - {match: /health, policies: []}
  - {match: POST /login, policies: [a]}
  - {match: "GET /search/**", policies: [b], cost: 5}
  - {match: "/Users/{id}/**/edit", policies: [c]}
  - {match: /*, host: ["*.example.org", example.com], policies: [c]})");
  const auto met = [&](const std::string& method, const std::string& path, const std::string& host = "") {
    std::string found;
    for (const LimitStatus& limit :
         must(limiter.check({.request = Request{method, path, host}, .dry_run = true})).limits) {
      found += (found.empty() ? "" : " ") + limit.policy + std::to_string(limit.limit - limit.remaining);
    }
    return found;
  };
  for (const char* path :
       {"/login", "/login?a=/b", "//login/", "/x/../login", "/./%6cogin", "/LOGIN", "/index.php/login",
        "http://h/login", "/../login", "/x%2f..%2flogin", "/login#x"}) {
    EXPECT_EQ(met("post", path), "all1 a1") << path;
  }
  for (const char* path : {"/login-help", "/%256cogin", "/login/x", "/health", "/index.phplogin"}) {
    EXPECT_EQ(met("POST", path), "all1") << path;
  }
  EXPECT_EQ(met("GET", "/login"), "all1");
  EXPECT_EQ(met("HEAD", "/search"), "all5 b5");
  EXPECT_EQ(met("GET", "/search/../health"), "all5 b5");
  EXPECT_EQ(met("GET", "/search/../users/1/edit"), "all5 c5 b5");
  EXPECT_EQ(met("PUT", "/users/1/a/edit/b/edit"), "all1 c1");
  EXPECT_EQ(met("PUT", "/users/edit"), "all1");
  EXPECT_EQ(met("GET", "/x", "A.b.Example.org.:443"), "all1 c1");
  EXPECT_EQ(met("GET", "http://example.com/x", "other"), "all1 c1");
  EXPECT_EQ(met("GET", "/x", "example.org"), "all1");
  EXPECT_EQ(met("GET", "/", "example.com"), "all1");
}

TEST(Overrides, TheFirstThatNamesALimitWins) {
  const Limiter limiter = at_new_year(R"(
policies:
  p:
    per: global
    limits: {a: {rate: 1/h, burst: 7}, b: 2/h}
    overrides:
      - {when: {ip: "2001:db8::1"}, limits: unlimited}
      - {when: {tenant: [x, 7], plan: null}, limits: {a: 10/h}}
      - {when: {tenant: x}, limits: {a: {burst: 20}, b: unlimited}})");
  const auto limits = [&](const Attributes& attributes) {
    std::vector<std::int64_t> found;
    for (const LimitStatus& limit :
         must(limiter.check({.policies = {"p"}, .attributes = attributes})).limits) {
      found.push_back(limit.limit);
    }
    return found;
  };
  EXPECT_THAT(limits({{"ip", "2001:db8::1"}}), testing::IsEmpty());
  EXPECT_THAT(limits({{"ip", "2001:db8::2"}}), testing::ElementsAre(7, 2));
  EXPECT_THAT(limits({{"tenant", "7"}, {"plan", ""}}), testing::ElementsAre(10, 2));
  EXPECT_THAT(limits({{"tenant", "x"}}), testing::ElementsAre(10));
  EXPECT_THAT(limits({{"tenant", "x"}, {"plan", "pro"}}), testing::ElementsAre(20));
}

TEST(Overrides, TheFirstWinsAmongThousandsOfEveryKind) {
  std::string yaml = "policies:\n  p:\n    per: global\n    limits: {l: 1/h}\n    overrides:\n";
  yaml += "    - {when: {ip: '::/0', plan: v6}, limits: {l: 2/h}}\n";
  for (int i = 10; i < 3000; ++i) {
    const std::string when =
        i % 2 == 0 ? "plan: pro, tenant: t" + std::to_string(i)
                   : "ip: 10." + std::to_string(i / 256) + "." + std::to_string(i % 256) + ".0/24";
    yaml += "    - {when: {" + when + "}, limits: {l: " + std::to_string(i) + "/h}}\n";
  }
  const Limiter limiter = at_new_year(yaml +
                                      "    - {when: {ip: [10.0.0.0/8, null]}, limits: {l: 3/h}}\n    - "
                                      "{when: {ip: '::/0'}, limits: {l: 4/h}}");
  const auto limit = [&](const Attributes& attributes) {
    return must(limiter.check({.policies = {"p"}, .attributes = attributes})).limits.at(0).limit;
  };
  EXPECT_EQ(limit({{"plan", "pro"}, {"tenant", "t2998"}}), 2998);
  EXPECT_EQ(limit({{"plan", "pro"}, {"tenant", "t10"}}), 10);
  EXPECT_EQ(limit({{"plan", "pro"}, {"tenant", "t2998"}, {"ip", "10.1.1.9"}}), 257);
  EXPECT_EQ(limit({{"plan", "free"}, {"tenant", "t2998"}, {"ip", "10.1.2.9"}}), 3);
  EXPECT_EQ(limit({{"tenant", "t2998"}}), 3);
  EXPECT_EQ(limit({{"plan", "v6"}, {"ip", "192.0.2.1"}}), 1);
  EXPECT_EQ(limit({{"plan", "v6"}, {"ip", "2001:db8::1"}}), 2);
  EXPECT_EQ(limit({{"ip", "2001:db8::1"}}), 4);
}

TEST(Headers, DescribeTheBindingLimit) {
  const Limiter limiter = at_new_year(R"(
headers: [x-ratelimit, ietf-12]
policies:
  a: {per: global, limits: {minute: 4/min, day: {rate: 5/day, algorithm: fixed_window}}}
  b: {per: global, limits: {minute: 100/500ms}}
  s: {per: global, mode: shadow, limits: {day: 0/d}})");
  const auto headers = [&](std::int64_t cost) {
    return headers_of(must(limiter.check({.policies = {"a", "b", "s"}, .cost = cost})));
  };
  EXPECT_EQ(headers(3),
            (Headers{{"X-RateLimit-Limit", "4"},
                     {"X-RateLimit-Remaining", "1"},
                     {"X-RateLimit-Reset", "1767225615"},
                     {"RateLimit-Policy", R"("a/minute";q=4;w=60, "day";q=5;w=86400, "b/minute";q=100)"},
                     {"RateLimit", R"("a/minute";a=1;w=15)"}}));
  EXPECT_THAT(headers(3), testing::IsSupersetOf(Headers{{"Retry-After", "86400"},
                                                        {"Cache-Control", "no-store"},
                                                        {"RateLimit", R"("day";a=2;w=86400)"}}));
  Headers never = headers(5);
  EXPECT_EQ(never.count("Retry-After"), 0U);
  EXPECT_EQ(never["X-RateLimit-Limit"], "4");
}

TEST(FailureModes, ApplyWhenRedisIsDown) {
  const TempFolder folder;
  const Limiter limiter = at_new_year("store: {instances: 3, url: 'unix://" + folder / "none" + R"('}
policies:
  open: &open {per: global, limits: {l: 4/h}}
  shut: {<<: *open, on_store_error: deny}
  near: {<<: *open, on_store_error: local}
  watch: {<<: *open, on_store_error: deny, mode: shadow})");
  const Decision open = must(limiter.check({.policies = {"open", "watch"}}));
  EXPECT_TRUE(open.allowed && open.degraded && open.limits.empty() && open.headers.empty());
  const Decision shut = must(limiter.check({.policies = {"open", "near", "shut"}}));
  EXPECT_EQ(shut.reason, Reason::store_unavailable);
  EXPECT_EQ(headers_of(shut), (Headers{{"Retry-After", "1"}, {"Cache-Control", "no-store"}}));
  for (const bool allowed : {true, true, false}) {
    const Decision near = must(limiter.check({.policies = {"open", "near"}}));
    EXPECT_EQ(near.allowed, allowed);
    EXPECT_TRUE(near.degraded);
    EXPECT_EQ(near.limits.at(0).limit, 2);
  }
}

TEST(FailureModes, AFloodOnADenyPolicyLeavesTheOthersCounting) {
  const Limiter limiter = at_new_year(R"(
store: {max_keys: 80}
policies: {login: {per: user, on_store_error: deny, limits: {l: 1/h}}, api: {per: user, limits: {l: 1/h}}})");
  const auto reason = [&](const std::string& policy, int user) {
    return must(limiter.check({.policies = {policy}, .attributes = {{"user", std::to_string(user)}}})).reason;
  };
  for (int user = 0; user < 100; ++user) {
    EXPECT_EQ(reason("login", user), user < 65 ? Reason::ok : Reason::store_unavailable);
  }
  for (int user = 0; user < 100; ++user) {
    EXPECT_EQ(reason("api", user), Reason::ok);
    EXPECT_EQ(reason("api", user), Reason::limited);
  }
}

using Library = OnBothStores;
INSTANTIATE_TEST_SUITE_P(Stores, Library, OnBothStores::kinds(), OnBothStores::name);

TEST_P(Library, ThreadsShareOneLimiter) {
  const RedisServer redis;
  const Limiter limiter =
      must(Limiter::from_yaml("store: {timeout: 60s}\npolicies: {p: {per: global, limits: {l: 100/300d}}}",
                              {.store = GetParam() == StoreKind::redis ? redis.url() : "memory"}));
  std::atomic<int> admitted = 0;
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 50; ++i) {
          admitted += must(limiter.check({.policies = {"p"}})).allowed ? 1 : 0;
        }
      });
    }
  }
  EXPECT_EQ(admitted, 100);
  EXPECT_EQ(redis.ask({"DBSIZE"}), GetParam() == StoreKind::redis ? "1" : "0");
}

TEST_P(Library, OnlyTheVeryTicketSettlesAndOnlyOnce) {
  const RedisServer redis;
  const Limiter limiter =
      must(Limiter::from_yaml("store: {timeout: 60s}\npolicies: {p: {per: global, limits: {l: {rate: "
                              "100/300d, block: 1h}, y: {rate: 9/year, algorithm: fixed_window, cost: 1}}}}",
                              {.store = GetParam() == StoreKind::redis ? redis.url() : "memory"}));
  const std::string ticket = must(limiter.check({.policies = {"p"}, .cost = 50, .hold = 1h})).ticket;
  for (std::size_t i = 0; i < ticket.size(); ++i) {
    std::string altered = ticket;
    altered[i] = altered[i] == '_' ? 'A' : '_';
    for (const std::string& text : {altered, ticket.substr(0, i)}) {
      const Result<bool> settled = limiter.settle(text, 0);
      ASSERT_TRUE(settled ? !*settled : settled.error().code == "bad_ticket") << text;
    }
  }
  EXPECT_TRUE(must(limiter.settle(ticket, 20)));
  EXPECT_FALSE(must(limiter.settle(ticket, 0)));
  EXPECT_EQ(must(limiter.check({.policies = {"p"}})).limits.at(0).remaining, 79);
}

TEST(Holds, ALateCancelReturnsNothingThatMustHaveDrained) {
  Instant now = new_year;
  const Limiter limiter = must(Limiter::from_yaml("policies: {p: {per: global, limits: {l: 10/min}}}",
                                                  {.clock = [&] { return now; }}));
  const std::string ticket = must(limiter.check({.policies = {"p"}, .cost = 10, .hold = 1h})).ticket;
  now += 130s;
  EXPECT_TRUE(must(limiter.check({.policies = {"p"}, .cost = 10})).allowed);
  EXPECT_TRUE(must(limiter.settle(ticket, 0)));
  EXPECT_EQ(must(limiter.check({.policies = {"p"}})).retry_after, 6s);
}

TEST(Limiter, ErrorsAreValuesAndChargeNothing) {
  EXPECT_THAT(Limiter::from_file("/nonexistent.yaml").error().message, HasSubstr("No such file"));
  const Limiter limiter = must(Limiter::from_file(project_path("examples/policy.yaml")));
  const Attributes acme{{"tenant", "acme"}};
  EXPECT_EQ(limiter.check({}).error().code, "bad_request");
  EXPECT_EQ(limiter.check({.policies = {"demo", "nope"}, .attributes = acme}).error().code, "unknown_policy");
  EXPECT_EQ(limiter.check({.policies = {"demo", "login"}, .attributes = acme}).error().code,
            "missing_attribute");
  EXPECT_EQ(limiter.check({.policies = {"demo"}, .attributes = acme, .cost = 0}).error().code, "bad_cost");
  EXPECT_EQ(must(limiter.check({.policies = {"demo"}, .attributes = acme})).limits.at(0).remaining, 4);
}

TEST(Limiter, ServesTheDestructorsOfAThreadThatEnds) {
  const Limiter limiter = at_new_year("policies: {api: {per: tenant, limits: {a: 5/day}}}");
  const Check check{.policies = {"api"}, .attributes = {{"tenant", std::string(100, 't')}}};
  std::int64_t remaining = 0;
  const auto ask = [&](void* /*nothing*/) { remaining = must(limiter.check(check)).limits.at(0).remaining; };
  std::thread([&] {
    thread_local const std::shared_ptr<void> at_exit(nullptr, ask);
    ask(nullptr);
  }).join();
  EXPECT_EQ(remaining, 3);
}

}  // namespace
}  // namespace penstock::test
