#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/admin.hpp"
#include "config/config.hpp"
#include "frontends/envoy/config_files.hpp"

// The subcommands. Each returns the exit status.
namespace penstock::cli {

struct Arguments {
  std::optional<std::string> file;
  std::optional<std::string> limit;
  config::Overrides overrides{.read_envoy = server::envoy::read_files};
  std::optional<std::string> threads;
  std::optional<std::string> log_format;
};

struct LogArguments {
  std::vector<std::string> logs;
  std::optional<std::string> format;
  std::vector<std::string> fields;

  // For a replay.
  bool decisions = false;
  bool json = false;
  bool compare_algorithms = false;
  std::optional<std::string> html;
  std::optional<std::string> against;
  std::size_t top = 20;

  // For a suggestion.
  std::string per = "ip";
  std::string share = "99.5";
  std::optional<std::string> capacity;
};

Result<config::Config> load(const Arguments& arguments);

int serve(const Arguments& arguments);
int check(const Arguments& arguments);
int admin(const AdminArguments& arguments);
int replay(Arguments arguments, const LogArguments& logs);
int suggest(const LogArguments& logs);

}  // namespace penstock::cli
