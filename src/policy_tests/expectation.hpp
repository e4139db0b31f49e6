#pragma once

#include <functional>

#include "config/yaml.hpp"
#include "engine/job.hpp"

// The fields of a step's `expect`: how each is read from the file, and from the engine's answer.
namespace penstock::policy_tests {

// A step can expect this many events. One more is kept, to show that there were too many.
inline constexpr std::size_t max_events = 100;

// What the engine made of one check, settle or renewal. The job holds no result if there is an error.
struct Answer {
  const policy::PolicySet& set;
  const policy::Resolver& resolver;
  const engine::Job& job;
  std::optional<Error> error{};
  std::vector<std::int64_t> thresholds{};  // The percentages of the step's events so far.
};

// Whether a field must hold for each repetition of a step, or for all of them together.
enum class Scope : std::uint8_t { repetition, step };

// One expected field. `expected` and the result of `observe` are spelt alike, so equal values are equal text.
struct Expectation {
  std::string field;
  std::string expected;
  std::function<std::string(const Answer&)> observe;
  Scope scope = Scope::repetition;
};

enum class Action : std::uint8_t { check, settle, renew };

// Throws a ConfigError for a field or a name that is unknown, for an `expect` that holds nothing, and for a
// value that could never pass or never fail.
std::vector<Expectation> read_expectations(const config::Node& expect, Action action,
                                           const policy::PolicySet& set);

// Expects that a settle or a renewal found its hold open, or that it did not.
Expectation expect_open_hold(Action action, bool open);

// Returns "expected …, but got …", or nothing if the answer meets every expectation of the scope. An error
// that is not expected is a mismatch too.
std::optional<std::string> find_mismatch(const std::vector<Expectation>& expectations, Scope scope,
                                         const Answer& answer);

// Formats a wait as a tests file would give it, rounded up to a millisecond: "15min", "0s" or "never".
std::string format_wait(std::optional<Micros> wait);

}  // namespace penstock::policy_tests
