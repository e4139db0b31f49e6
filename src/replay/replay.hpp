#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"

namespace penstock::replay {

struct Summary {
  std::int64_t allowed = 0;
  std::int64_t refused = 0;
  std::int64_t bad = 0;
  std::vector<std::string> first_faults;  // Each reads `file:line: cause; remedy`.
};

struct Hooks {
  // Gets each record's decision or error as a line of JSON. May be empty.
  std::function<void(std::string_view line)> on_decision;
  // Asked before each record. True ends the replay early, but tidily.
  std::function<bool()> interrupted;
};

// Runs JSON Lines logs through the engine, on their own clock. It touches no live state: it reads no
// snapshot, and on Redis it works under a prefix of its own, which it removes.
Result<Summary> run(config::Config config, const std::vector<std::string>& logs, const Hooks& hooks);

}  // namespace penstock::replay
