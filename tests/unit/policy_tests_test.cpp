// The tests file of `penstock test`, and how its cases run.

#include <fmt/core.h>

#include "policy_tests/runner.hpp"
#include "support.hpp"

namespace penstock::test {
namespace {

const std::shared_ptr<const policy::PolicySet>& policies() {
  static const config::Config config = must(config::load_text(R"(
attributes:
  index: {param: index}
policies:
  login: {limits: {pair: {rate: 5/15min, algorithm: sliding_log}}}
  ban: {limits: {tries: {rate: 1/min, algorithm: sliding_log, block: 1h}}}
  api:
    per: tenant
    limits:
      minute: 60/min
      day: {rate: 100/day, algorithm: fixed_window, timezone: Europe/Berlin, overage: 10, notify: [50%, 100%]}
    overrides: [{when: {plan: staff}, limits: {day: unlimited}}]
  trial: {mode: shadow, per: tenant, limits: {minute: 1/min}}
  search: {per: index, limits: {hour: 10/h}}
  hosts: {per: host, limits: {hour: 10/h}}
  pace: {per: global, limits: {second: {rate: 10/s, algorithm: leaky_bucket, queue: 5}}}
  llm:
    per: global
    refusal: {status: 503, rate_headers: false}
    limits:
      tokens: {rate: 1000/day, algorithm: fixed_window, unit: tokens, notify: [80%]}
      running: {algorithm: concurrency, max: 1}
routes:
  - {match: POST /login, policies: [login]}
  - {match: "GET /search/{index}", host: api.example.org, policies: [search], cost: 4}
  - {match: /health, policies: []}
  - {match: /api, policies: [api, trial]}
  - {match: /hosts, policies: [hosts]}
)",
                                                              "policy.yaml"));
  return config.policies;
}

// Returns "passed", the first failure as "LINE: message", or the file's error.
std::string run_file(const std::string& text) {
  const Result<policy_tests::TestFile> file = policy_tests::parse_test_file(text, "tests.yaml", *policies());
  if (!file) {
    return file.error().message;
  }
  for (const policy_tests::Case& test : file->cases) {
    if (const std::optional<policy_tests::Failure> failure = run_case(test, policies()).failure) {
      return fmt::format("{}: {}", failure->place.line, failure->message);
    }
  }
  return "passed";
}

// Makes a case whose step N is on line N + 1, and starts in column 1.
std::string case_of(const std::vector<std::string>& steps, std::string_view more = "") {
  std::string text =
      fmt::format("[{{name: a, attributes: {{ip: 192.0.2.1, tenant: acme}}, {} steps: [\n", more);
  for (const std::string& step : steps) {
    text += step + ",\n";
  }
  return text + "]}]";
}

std::string run_steps(const std::vector<std::string>& steps, std::string_view more = "") {
  return run_file(case_of(steps, more));
}

TEST(PolicyTests, AWindowOpensExactlyWhenTheClockReachesIt) {
  EXPECT_EQ(
      run_steps({"{request: POST /login, times: 5, expect: ok}",
                 "{request: POST /login, expect: {reason: limited, retry_after: 15min}}", "{wait: 899999ms}",
                 "{request: POST /login, expect: {allowed: false, retry_after: 1ms}}", "{wait: 1ms}",
                 "{policies: [login], expect: {reason: ok, remaining: 4}}"}),
      "passed");
}

TEST(PolicyTests, EachCaseStartsFromAnEmptyStoreAtTheSameInstant) {
  EXPECT_EQ(run_file(R"(
- name: first
  steps: &steps
    - {policies: api, attributes: {tenant: a}, cost: 60, expect: {limits: {day: {used: 60, reset_after: 23h}}}}
    - {wait: 1h}
- {name: second, steps: *steps}
)"),
            "passed");
}

TEST(PolicyTests, StartAndWaitUntilFollowTheCalendar) {
  // Berlin's 29 March 2026 has 23 hours.
  EXPECT_EQ(
      run_steps({"{policies: api, expect: {limits: {day: {used: 1, reset_after: 23h}}}}",
                 "{wait_until: 2026-03-29T21:59:59Z}", "{policies: api, expect: {limits: {day: {used: 2}}}}",
                 "{wait_until: 2026-03-30}", "{policies: api, expect: {limits: {day: {used: 1}}}}"},
                "start: 2026-03-29T00:00:00+01:00,"),
      "passed");
}

TEST(PolicyTests, TimesNamesTheRepetitionThatFails) {
  EXPECT_EQ(run_steps({"{request: POST /login, times: 7, expect: ok}"}),
            "2: check 6 of 7: expected reason ok, but got reason limited");
  EXPECT_EQ(run_steps({"{request: POST /login, times: 6, expect: limited}"}),
            "2: check 1 of 6: expected reason limited, but got reason ok");
}

TEST(PolicyTests, EverySpacesTheRepetitionsAndLeavesTheClockAtTheLast) {
  EXPECT_EQ(run_steps({"{request: POST /login, times: 100, every: 3min, expect: ok}",
                       "{request: POST /login, expect: {retry_after: 3min}}"}),
            "passed");
}

TEST(PolicyTests, EachFieldPassesOnItsTrueValueAndFailsOnAnother) {
  struct Row {
    std::string_view field, right, wrong, message;
  };
  const auto run = [](std::string_view field, std::string_view value) {
    return run_steps({"{policies: [api, trial], cost: 60}",
                      fmt::format("{{request: GET /api, cost: 2, expect: {{{}: {}}}}}", field, value)});
  };
  for (const Row& row : std::vector<Row>{
           {"reason", "limited", "ok", "reason ok, but got reason limited"},
           {"allowed", "no", "true", "allowed true, but got allowed false"},
           {"status", "429", "503", "status 503, but got status 429"},
           {"retry_after", "2000ms", "never", "retry_after never, but got retry_after 2s"},
           {"delay", "0", "1s", "delay 1s, but got delay 0s"},
           {"route", "/api", "null", "route null, but got route /api"},
           {"policies", "[trial, api]", "api", "policies [api], but got policies [api, trial]"},
           {"shadow_refusals", "trial", "[]", "shadow_refusals [], but got shadow_refusals [trial]"},
           {"events", "[]", "[50%]", "events [50%], but got events []"},
           {"policy", "api", "login", "policy login, but got policy api"},
           {"limit", "minute", "day", "limit day, but got limit minute"},
           {"limit", "60", "100", "limit 100, but got limit 60"},
           {"subject", "tenant=acme", "global", "subject 'global', but got subject 'tenant=acme'"},
           {"remaining", "0", "1", "remaining 1, but got remaining 0"},
           {"used", "60", "62", "used 62, but got used 60"},
           {"overage_used", "0", "1", "overage_used 1, but got overage_used 0"},
           {"reset_after", "1s", "1min", "reset_after 1min, but got reset_after 1s"},
           {"limits", "{day: {allowed: true}}", "{day: {remaining: 38}}",
            "day.remaining 38, but got day.remaining 40"},
           {"limits", "{api/minute: {limit: 60}}", "{minute: {limit: 60}}",
            "minute.limit 60, but got minute.limit ambiguous (write api/minute or trial/minute)"},
           {"limits", "{trial/minute: {allowed: false}}", "{pair: {used: 0}}",
            "pair.used 0, but got pair.used nothing (this limit did not apply)"},
           {"headers", "{retry-after: 2, RateLimit: null}", "{Retry-After: null}",
            "Retry-After null, but got Retry-After '2'"}}) {
    EXPECT_EQ(run(row.field, row.right), "passed") << row.field;
    EXPECT_EQ(run(row.field, row.wrong), fmt::format("3: expected {}", row.message));
  }
}

TEST(PolicyTests, AStepHasTheFieldsOfACheck) {
  EXPECT_EQ(
      run_steps(
          {"{request: GET /search/a, host: api.example.org, expect: {subject: index=a, remaining: 6}}",
           "{request: 'GET https://api.example.org/search/a?q', cost: 1, expect: {remaining: 5}}",
           "{policies: api, dry_run: true, expect: ok}", "{policies: api, cost: 61, expect: cost_too_high}",
           "{policies: api, cost: 105, force: true, expect: {events: [100%, 50%]}}",
           "{policies: api, expect: {limits: {day: {used: 105, overage_used: 5}}}}", "{policies: pace}",
           "{policies: pace, max_delay: 99ms, expect: limited}", "{policies: pace, expect: {delay: 100ms}}",
           "{policies: ban, times: 2}", "{policies: ban, expect: {reason: blocked, retry_after: 1h}}"}),
      "passed");
}

TEST(PolicyTests, AHoldIsSettledRenewedOrRunsOut) {
  EXPECT_EQ(
      run_steps(
          {"{policies: llm, cost: {tokens: 400}, hold: 1min, ticket: a, expect: ok}",
           "{policies: llm, hold: 1min, expect: {status: 503, headers: {X-RateLimit-Limit: null}}}",
           "{renew: a, hold: 1h}", "{wait: 59min}",
           "{settle: a, cost: {tokens: 900}, expect: {events: [80%]}}",
           "{settle: a, expect: {settled: false}}",
           "{policies: llm, hold: 1min, ticket: b, expect: {reason: ok, limits: {tokens: {used: 900}}}}",
           "{wait: 1min}", "{renew: b, hold: 1min, expect: {renewed: false}}",
           "{policies: llm, hold: 1min, expect: ok}"}),
      "passed");
}

TEST(PolicyTests, ASettleThatFindsNoHoldFails) {
  EXPECT_EQ(run_steps({"{policies: llm, hold: 1min, ticket: a, expect: ok}", "{wait: 1min}", "{settle: a}"}),
            "4: expected settled true, but got settled false");
  EXPECT_EQ(run_steps({"{policies: llm, hold: 1min, expect: ok}", "{policies: llm, hold: 1min, ticket: a}",
                       "{settle: a}"}),
            "4: expected a hold with the ticket 'a', but its check was not admitted");
}

TEST(PolicyTests, AnErrorPassesOnlyWhereItIsExpected) {
  EXPECT_EQ(run_steps({"{policies: api, attributes: {tenant: null}, expect: missing_attribute}",
                       "{policies: login, attributes: {ip: here}, expect: {error: bad_attribute}}",
                       "{policies: llm, expect: hold_required}"}),
            "passed");
  EXPECT_EQ(run_steps({"{policies: api, expect: missing_attribute}"}),
            "2: expected error missing_attribute, but got error none");
  EXPECT_THAT(run_steps({"{policies: llm, expect: missing_attribute}"}),
              HasSubstr("2: expected error missing_attribute, but got error hold_required: limit 'running'"));
  EXPECT_THAT(run_steps({"{policies: llm, expect: {allowed: false}}"}),
              HasSubstr("2: expected allowed false, but got error hold_required"));
  EXPECT_THAT(run_steps({"{policies: llm}", "{policies: api, expect: ok}"}),
              HasSubstr("2: expected a decision, but got error hold_required"));
}

TEST(PolicyTests, ARequestWithoutALimitHasNoRemaining) {
  EXPECT_EQ(run_steps({"{request: GET /health, expect: {remaining: 0}}"}),
            "2: expected remaining 0, but got remaining nothing (no enforced limit applied)");
}

TEST(PolicyTests, ARequestThatMeetsNoRouteAndNoLimitFailsUnlessThatIsExpected) {
  EXPECT_EQ(run_steps({"{request: GET /health, expect: ok}", "{request: GET /other, expect: {route: null}}"}),
            "passed");
  for (const char* step : {"{request: POST /lgoin, times: 9, expect: ok}", "{request: POST /lgoin}",
                           "{request: POST /lgoin, expect: {policies: []}}"}) {
    EXPECT_THAT(run_steps({step, "{policies: api, expect: ok}"}),
                testing::StartsWith("2: this request meets no route and no limit"));
  }
}

TEST(PolicyTests, EventsAreThoseOfTheWholeStep) {
  EXPECT_EQ(run_steps({"{policies: api, times: 50, expect: {reason: ok, events: [50%]}}",
                       "{policies: api, times: 5, expect: {events: []}}"}),
            "passed");
  EXPECT_EQ(run_steps({"{policies: api, times: 55, expect: {events: []}}"}),
            "2: expected events [], but got events [50%]");
  EXPECT_EQ(run_steps({"{policies: api, cost: 50, times: 2, every: 1d, expect: {events: [50%, 50%]}}"}),
            "passed");
  EXPECT_EQ(run_steps({"{policies: api, cost: 50, times: 200, every: 1d, expect: {events: [50%]}}"}),
            "2: expected events [50%], but got events (over 100 of them)");
  EXPECT_THAT(run_steps({"{policies: llm, expect: {events: []}}"}),
              HasSubstr("2: expected events [], but got error hold_required"));
}

TEST(PolicyTests, AStepsAttributeBeatsItsRequestsWhichBeatsTheCases) {
  EXPECT_EQ(run_file(R"(
- name: a
  attributes: {index: case, host: case.example.org}
  steps:
    - {request: GET /search/path, host: api.example.org, expect: {subject: index=path}}
    - {request: GET /search/path, host: api.example.org, attributes: {index: step}, expect: {subject: index=step}}
    - {policies: search, expect: {subject: index=case}}
    - {request: GET /hosts, host: step.example.org, expect: {subject: host=step.example.org}}
    - {request: GET /hosts, expect: {subject: host=case.example.org}}
)"),
            "passed");
}

TEST(PolicyTests, AnExpectationThatCanNeverFailOrNeverPassIsAnError) {
  for (const auto& [expect, message] : std::vector<std::pair<std::string, std::string>>{
           {"{subject: null}", "subject is empty"},
           {"{limits: {day: {subject: ''}}}", "subject is empty"},
           {"{shadow_refusals: [api]}", "policy 'api' is enforced"},
           {"{policy: trial}", "policy 'trial' is in shadow"},
           {"{events: [70%]}", "no limit notifies at 70%; use 50% or 80% or 100%"},
           {"{status: 42}", "status is 42"},
           {"{delay: never}", "'never'"},
           {"{reset_after: never}", "'never'"},
           {"{route: null}", "expecting route tests nothing"},
           {"{policies: [api]}", "expecting policies tests nothing"}}) {
    EXPECT_THAT(run_steps({fmt::format("{{policies: api, expect: {}}}", expect)}),
                testing::AllOf(testing::StartsWith("tests.yaml:2:"), HasSubstr(message)));
  }
  EXPECT_THAT(
      run_steps({"{policies: llm, hold: 1min, ticket: a}", "{renew: a, hold: 1h, expect: {events: []}}"}),
      testing::StartsWith("tests.yaml:3:31: unknown key 'events'"));
}

TEST(PolicyTests, AMistakeInAStepIsAnErrorWithItsPlace) {
  for (const auto& [step, message] : std::vector<std::pair<std::string, std::string>>{
           {"{policies: api, expcet: ok}", "17: unknown key 'expcet' in a step; did you mean 'expect'?"},
           {"{policies: logn}", "12: there is no policy 'logn'; did you mean 'login'?"},
           {"{policies: []}", "12: policies is empty"},
           {"{policies: api, attributes: {tennant: a}}",
            "30: the policy file has no attribute 'tennant'; did you mean 'tenant'?"},
           {"{policies: api, attributes: {plan: [a]}}", "36: attribute 'plan' is a list"},
           {"{policies: api, expect: limted}", "25: unknown reason 'limted'; did you mean 'limited'?"},
           {"{policies: api, expect: }", "17: expect is empty"},
           {"{policies: api, expect: {}}", "25: expect is empty"},
           {"{policies: api, expect: {remainig: 1}}",
            "26: unknown key 'remainig' in expect; did you mean 'remaining'?"},
           {"{policies: api, expect: {limit: minuet}}",
            "33: there is no limit 'minuet'; did you mean 'minute'?"},
           {"{policies: api, expect: {limits: {}}}", "34: limits is empty"},
           {"{policies: api, expect: {limits: {day: }}}", "35: limit 'day' is empty"},
           {"{policies: api, expect: {limits: {api/pair: {used: 0}}}}",
            "35: policy 'api' has no limit 'pair'"},
           {"{policies: api, expect: {headers: {Retry-Aftr: null}}}", "36: unknown header 'Retry-Aftr'"},
           {"{policies: api, expect: {route: /helth}}",
            "33: there is no route '/helth'; did you mean '/health'?"},
           {"{policies: api, expect: {error: hold_required, used: 0}}", "33: a check that ends in an error"},
           {"{policies: api, cost: {token: 1}}", "24: no limit has the unit 'token'; did you mean 'tokens'?"},
           {"{policies: api, cost: 0}", "23: cost is 0"},
           {"{policies: api, times: 0}", "24: times is 0; use 1 to 1,000,000"},
           {"{policies: api, times: 1000001}", "24: times is 1000001"},
           {"{policies: api, every: 1s}", "24: every has no effect without times"},
           {"{policies: api, every: 366d, times: 1000000}", "24: this takes the clock past the year 2199"},
           {"{policies: api, host: a}", "23: host goes with request"},
           {"{policies: api, ticket: a}", "25: ticket names one hold"},
           {"{policies: api, request: GET /}", "12: the step has both"},
           {"{request: /login}", "11: request is '/login'; give a method and a path"},
           {"{request: PSOT /login}", "11: no route names the method 'PSOT'; did you mean 'POST'?"},
           {"{expect: ok}", "1: this step does nothing"},
           {"{wait: 1s, expect: ok}", "1: wait stands beside other keys"},
           {"{wait_until: 2025-12-31}", "14: the clock is at 2026-01-01T00:00:00Z already"},
           {"{wait_until: 2026-02-30}", "14: wait_until is '2026-02-30'"},
           {"{settle: a}", "10: no earlier step of this case has the ticket 'a'"}}) {
    EXPECT_THAT(run_steps({step}), testing::StartsWith("tests.yaml:2:" + message));
  }
}

TEST(PolicyTests, AFileOrACaseThatTestsNothingIsAnError) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "1:1: the file has no cases"},
           {"# Soon.\n", "1:1: the file has no cases"},
           {"[]", "1:1: the file has no cases"},
           {"policies: {}", "1:1: this looks like a policy file"},
           {"- {name: a}", "1:3: a case needs a name and steps"},
           {"- {name: a, step: []}", "1:13: unknown key 'step' in a case; did you mean 'steps'?"},
           {"- {name: a, steps: []}", "1:3: case 'a' expects nothing"},
           {"- {name: a, steps: [{policies: api}, {wait: 1s}]}", "1:3: case 'a' expects nothing"}}) {
    EXPECT_THAT(run_file(text), testing::StartsWith("tests.yaml:" + message));
  }
}

TEST(PolicyTests, AFileHasABoundOnItsChecks) {
  EXPECT_THAT(run_steps(std::vector<std::string>(11, "{policies: api, times: 1000000, expect: ok}")),
              testing::StartsWith("tests.yaml:12:1: the file makes over 10,000,000 checks"));
}

}  // namespace
}  // namespace penstock::test
