#pragma once

#include "replay/logs/log_reader.hpp"

namespace penstock::replay {

struct SuggestOptions {
  std::string per = "ip";
  std::string share = "99.5";           // The percentage of subjects to leave untouched.
  std::optional<std::string> capacity;  // A rate for all together.
};

struct Suggestion {
  std::string policy_file;
  std::vector<std::string> errors;  // Why the first few unreadable lines could not be read.
};

Result<Suggestion> suggest(const Input& input, const SuggestOptions& options);

}  // namespace penstock::replay
