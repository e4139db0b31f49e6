#pragma once

#include "replay/logs/log_reader.hpp"

namespace penstock::replay {

struct SuggestOptions {
  std::string per = "ip";
  std::string share = "99.5";           // The percentage of subjects to leave untouched.
  std::string headroom = "50";          // The percentage to add above what was seen.
  std::optional<std::string> capacity;  // A rate for all together.
};

struct Suggestion {
  std::string policy_file;
  std::vector<std::string> errors;    // Why the first few unreadable lines could not be read.
  std::vector<std::string> warnings;  // Why the numbers may be wrong. The file's comments repeat them.
};

Result<Suggestion> suggest(const Input& input, const SuggestOptions& options);

}  // namespace penstock::replay
