#pragma once

#include <boost/json/object.hpp>

#include "config/config.hpp"
#include "replay/logs/log_reader.hpp"

namespace penstock::replay {

struct Options {
  std::optional<config::Config> against;
  bool compare_algorithms = false;
  std::size_t most_subjects = 20;

  // Gets each record's decision or error as a line of JSON. May be empty.
  std::function<void(std::string_view line)> on_decision;
};

// Runs logs through the engine, on their own clock. docs/reference/replay.md describes the report.
Result<boost::json::object> run(const config::Config& config, const Input& input, const Options& options);

}  // namespace penstock::replay
