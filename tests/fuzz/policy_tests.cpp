// The file that `penstock test` runs.

#include "policy_tests/runner.hpp"
#include "targets.hpp"

namespace penstock::fuzz {

// Each step runs only a few times, so that one input stays quick.
void policy_test_file(std::string_view bytes) {
  const std::shared_ptr<const policy::PolicySet>& policies = context().config().policies;
  Result<policy_tests::TestFile> file = policy_tests::parse_test_file(std::string(bytes), "tests", *policies);
  if (!file) {
    require(file.error().message.starts_with("tests:"), "an error has a place");
    return;
  }
  require(!file->cases.empty(), "a file has a case");
  for (policy_tests::Case& test : file->cases) {
    require(!test.steps.empty(), "a case has a step");
    for (policy_tests::Step& step : test.steps) {
      require(step.time + step.every * (step.times - 1) < latest_instant, "the clock stays in range");
      step.times = std::min<std::int64_t>(step.times, 20);
    }
    const policy_tests::CaseResult first = policy_tests::run_case(test, policies);
    const policy_tests::CaseResult again = policy_tests::run_case(test, policies);
    require(first.failure.value_or(policy_tests::Failure{}).message ==
                again.failure.value_or(policy_tests::Failure{}).message,
            "a case gives the same result each time");
  }
}

}  // namespace penstock::fuzz
