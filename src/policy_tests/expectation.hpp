#pragma once

#include <functional>

#include "config/yaml.hpp"
#include "engine/job.hpp"

// The fields of a step's `expect`: how each is read from the file, and from the engine's answer.
namespace penstock::policy_tests {

// What the engine made of one check, settle or renewal. The job holds no result if there is an error.
struct Answer {
  const policy::PolicySet& set;
  const policy::Resolver& resolver;
  const engine::Job& job;
  std::optional<Error> error{};
  std::vector<std::int64_t> thresholds{};  // The percentages of the events that it made.
};

// One expected field. `expected` and the result of `observe` are spelt alike, so equal values are equal text.
struct Expectation {
  std::string field;
  std::string expected;
  std::function<std::string(const Answer&)> observe;
};

enum class Action : std::uint8_t { check, settle, renew };

// Throws a ConfigError for a field or a name that is unknown, and for an `expect` that holds nothing.
std::vector<Expectation> read_expectations(const config::Node& expect, Action action,
                                           const policy::PolicySet& set);

// Expects that a settle or a renewal found its hold open, or that it did not.
Expectation expect_open_hold(Action action, bool open);

// Returns "expected …, but got …", or nothing if the answer meets every expectation. An error that is not
// expected is a mismatch too.
std::optional<std::string> find_mismatch(const std::vector<Expectation>& expectations, const Answer& answer);

// Formats a wait as a tests file would give it, rounded up to a millisecond: "15min", "0s" or "never".
std::string format_wait(std::optional<Micros> wait);

}  // namespace penstock::policy_tests
