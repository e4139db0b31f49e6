#pragma once

#include "penstock/limiter.hpp"
#include "policy_tests/expectation.hpp"

// The file that `penstock test` runs. docs/reference/policy-tests.md describes it.
namespace penstock::policy_tests {

inline constexpr Instant default_start = std::chrono::sys_days{std::chrono::year{2026} / 1 / 1};
inline constexpr std::int64_t max_times = 1'000'000;
inline constexpr std::int64_t max_repetitions_in_file = 10'000'000;

// Names and values. An empty value is an absent attribute.
using Attributes = std::vector<std::pair<std::string, std::string>>;

// A check, a settle or a renewal. The file's waits are no steps here: they have become the steps' times.
struct Step {
  config::Place place;
  Action action = Action::check;
  Instant time{};  // Of the first repetition.
  std::int64_t times = 1;
  Micros every{};
  Check check{};         // A settle uses only its cost and units, and a renewal only its hold.
  std::string ticket{};  // The name of the hold that the step opens, settles or renews. It may be empty.
  std::vector<Expectation> expectations{};
};

struct Case {
  std::string name;
  Attributes attributes{};  // A step's own value, or one that its request supplies, replaces one of these.
  std::vector<Step> steps{};
};

struct TestFile {
  std::string path;
  std::vector<Case> cases{};
};

// Checks every name in the text against `set`. An error reads `file:line:column: cause; remedy`.
Result<TestFile> parse_test_file(std::string text, const std::string& path, const policy::PolicySet& set);

}  // namespace penstock::policy_tests
