#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/admin.hpp"
#include "config/config.hpp"

// What the program does once its arguments are read. Each returns the exit status.
namespace penstock::cli {

struct Arguments {
  std::optional<std::string> file;
  std::optional<std::string> limit;
  config::Overrides overrides;
  std::optional<std::string> threads;
  bool decisions = false;
  std::vector<std::string> logs;
};

int serve(const Arguments& arguments);
int check(const Arguments& arguments);
int admin(const AdminArguments& arguments);
int replay(Arguments arguments);

}  // namespace penstock::cli
