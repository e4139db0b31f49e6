#include <fmt/core.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "config/values.hpp"
#include "policy_tests/runner.hpp"

namespace penstock::cli {
namespace {

Result<policy_tests::TestFile> load_tests(const std::string& path, const policy::PolicySet& set) {
  ASSIGN_OR_RETURN(std::string text, read_file(path, config::max_file_bytes));
  return policy_tests::parse_test_file(std::move(text), path, set);
}

void print_result(const std::string& path, const std::string& name, const policy_tests::CaseResult& result) {
  print(stdout, (result.failure ? "FAIL  " : "ok    ") + printable(name));
  for (const config::Place place : result.unrouted_steps) {
    print(stdout, fmt::format("      {}: warning: this request meets no route; correct it, or say so with "
                              "expect: {{route: null}}",
                              config::located(path, place)));
  }
  if (const std::optional<policy_tests::Failure>& failure = result.failure) {
    print(stdout,
          fmt::format("      {}: {}", config::located(path, failure->place), printable(failure->message)));
    for (const std::string& line : failure->details) {
      print(stdout, "        " + printable(line));
    }
  }
}

}  // namespace

int test(Arguments arguments, const std::vector<std::string>& files) {
  arguments.overrides.store = "memory";
  arguments.overrides.listening = false;
  arguments.overrides.reads_secrets = false;
  arguments.overrides.opens_named_stores = false;
  const Result<config::Config> config = load(arguments);
  if (!config) {
    return fail(config.error().message);
  }
  std::vector<policy_tests::TestFile> loaded;
  for (const std::string& path : files) {
    if (Result<policy_tests::TestFile> file = load_tests(path, *config->policies)) {
      loaded.push_back(*std::move(file));
    } else {
      print(stderr, file.error().message);
    }
  }
  if (loaded.size() < files.size()) {
    return 1;
  }
  int passed = 0;
  int failed = 0;
  for (const policy_tests::TestFile& file : loaded) {
    for (const policy_tests::Case& test_case : file.cases) {
      const policy_tests::CaseResult result = policy_tests::run_case(test_case, config->policies);
      ++(result.failure ? failed : passed);
      print_result(file.path, test_case.name, result);
    }
  }
  print(stdout, fmt::format("{} passed, {} failed", passed, failed));
  return std::max(finish_output(), failed > 0 ? 1 : 0);
}

}  // namespace penstock::cli
