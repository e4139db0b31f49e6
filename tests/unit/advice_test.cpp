// Mistakes that leave a policy file valid, and so must at least give a warning.

#include <gmock/gmock.h>

#include "config/config.hpp"

namespace penstock {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const std::string one_policy = "policies: {api: {limits: {a: 1/s}}}\n";

std::vector<std::string> warnings_of(const std::string& text) {
  const Result<config::Config> config = config::load_text(text, "policy.yaml");
  if (!config) {
    return {"error: " + config.error().message};
  }
  std::vector<std::string> messages;
  std::ranges::transform(config->warnings, std::back_inserter(messages), &config::Advice::message);
  return messages;
}

std::vector<std::string> warnings_of_routes(const std::string& first, const std::string& second) {
  return warnings_of(one_policy + "routes: [{match: " + first + ", policies: [api]}, {match: " + second +
                     ", policies: [api]}]");
}

TEST(Advice, NamesARouteThatAnEarlierOneHides) {
  for (const auto& [first, second] :
       std::vector<std::pair<std::string, std::string>>{{"/**", "POST /login"},
                                                        {"/a/*", "'/a/{id}'"},
                                                        {"/a/**", "/a/**/*.js"},
                                                        {"/a", "/a, host: example.org"},
                                                        {"GET /a", "GET /a"}}) {
    EXPECT_THAT(warnings_of_routes(first, second), ElementsAre(HasSubstr("is never reached"))) << second;
  }
}

TEST(Advice, LeavesARouteAloneThatSomeRequestReaches) {
  for (const auto& [first, second] : std::vector<std::pair<std::string, std::string>>{
           {"POST /login", "/**"},
           {"/a/*", "/a/**"},
           {"GET /a", "/a"},
           {"/a, host: example.org", "/a"},
           {"/a/*.js", "/a/*"},
           {"/a, host: a.example.org", "/a, host: '*.example.org'"},
           {"GET /a", "'GET,POST /a'"},
           {"/a/b", "'/a/{id}'"}}) {
    EXPECT_THAT(warnings_of_routes(first, second), IsEmpty()) << second;
  }
}

std::vector<std::string> warnings_of_overrides(const std::string& first, const std::string& second) {
  return warnings_of(
      "attributes: {plan: {header: X-Plan, trusted: true}}\npolicies: {api: {limits: {a: 1/s}, overrides: "
      "[{when: " +
      first + ", limits: {a: 2/s}}, {when: " + second + ", limits: {a: 3/s}}]}}");
}

TEST(Advice, NamesAnOverrideThatAnEarlierOneHides) {
  for (const char* const first : {"{plan: pro}", "{plan: [free, pro]}"}) {
    EXPECT_THAT(warnings_of_overrides(first, "{plan: pro, method: GET}"),
                ElementsAre(HasSubstr("the first one wins")));
  }
  EXPECT_THAT(warnings_of_overrides("{plan: pro, method: GET}", "{plan: pro}"), IsEmpty());
  EXPECT_THAT(warnings_of_overrides("{plan: null}", "{method: GET}"), IsEmpty());
}

TEST(Advice, NamesAnAttributeWithTwoLettersSwapped) {
  EXPECT_THAT(warnings_of_overrides("{plan: pro}", "{plna: free}"),
              ElementsAre(HasSubstr("did you mean 'plan'?")));
}

TEST(Advice, SaysThatAVariableInASecretIsNotExpanded) {
  const auto with_token = [](const std::string& entry) {
    return warnings_of(one_policy + "listen: {admin: {" + entry + "}}");
  };
  for (const char* const entry : {"token: '${ADMIN_TOKEN}'", "token: $ADMIN_TOKEN"}) {
    EXPECT_THAT(with_token(entry), ElementsAre(HasSubstr("write token_env: NAME")));
  }
  EXPECT_THAT(with_token("token: $ecret"), IsEmpty());
  EXPECT_THAT(with_token("token_env: hunter2!"),
              ElementsAre(testing::AllOf(HasSubstr("is not the name of a variable"),
                                         testing::Not(HasSubstr("hunter2")))));
}

}  // namespace
}  // namespace penstock
