#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/tls_options.hpp"
#include "penstock/result.hpp"

namespace penstock::cli {

// The arguments of a command that goes to a running server's admin port.
struct AdminArguments {
  std::string command;  // explain, reset, block, unblock, set, list or remove.
  std::vector<std::string> attributes;
  std::optional<std::string> policy;
  std::optional<std::string> limit;
  std::optional<std::string> id;
  std::vector<std::string> numbers;  // `NAME=NUMBERS`, or `unlimited`.
  std::optional<std::string> length;
  std::optional<std::string> note;
  bool json = false;

  std::optional<std::string> file;
  std::optional<std::string> address;
  std::optional<std::string> token;
  bool tls = false;
  net::TlsOptions tls_files;
};

// Runs the command, and returns what to print.
Result<std::string> administer(const AdminArguments& arguments);

}  // namespace penstock::cli
