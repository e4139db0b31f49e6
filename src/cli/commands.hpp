#pragma once

#include "config/config.hpp"
#include "frontends/envoy/config_files.hpp"
#include "net/tls_options.hpp"
#include "replay/replay.hpp"
#include "replay/suggest.hpp"

// The subcommands. Each returns the exit status.
namespace penstock::cli {

struct Arguments {
  std::optional<std::string> file;
  std::optional<std::string> limit;
  config::Overrides overrides{.read_envoy = server::envoy::read_files};
  std::optional<std::string> threads;
  std::optional<std::string> log_format;
};

struct CheckArguments {
  bool strict = false;
  bool no_secrets = false;
};

struct LogArguments {
  replay::Input input;
  std::vector<std::string> fields;
  replay::SuggestOptions suggest_options;

  // The rest are for a replay.
  replay::Options replay_options;
  bool decisions = false;
  bool json = false;
  std::optional<std::string> html;
  std::optional<std::string> against;
};

// The arguments of a command that goes to a running server's admin port.
struct AdminArguments {
  std::string command;  // explain, reset, block, unblock, set, list or remove.
  std::vector<std::string> attributes;
  std::optional<std::string> subject;  // In place of the attributes.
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

Result<config::Config> load(const Arguments& arguments);

int serve(const Arguments& arguments);
int check(Arguments arguments, const CheckArguments& options);
int test(Arguments arguments, const std::vector<std::string>& files);
int doctor(Arguments arguments);
int admin(const AdminArguments& arguments);
int replay(Arguments arguments, const LogArguments& logs);
int suggest(const LogArguments& logs);

}  // namespace penstock::cli
