#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "cli/commands.hpp"

namespace {

using penstock::cli::Arguments;

std::optional<std::string> variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

void add_policy_options(CLI::App& command, Arguments& arguments) {
  command.add_option("-c,--config", arguments.file, "The policy file (PENSTOCK_CONFIG)")->type_name("FILE");
  command
      .add_option("--limit", arguments.limit,
                  "In place of a file: one rate for each address (PENSTOCK_LIMIT)")
      ->type_name("RATE");
}

void add_server_options(CLI::App& command, Arguments& arguments) {
  penstock::config::Overrides& overrides = arguments.overrides;
  add_policy_options(command, arguments);
  command.add_option("--store", overrides.store, "memory, or a Redis URL")
      ->type_name("URL")
      ->envname("PENSTOCK_STORE");
  command.add_option("--api", overrides.api, "Where decisions are served; default 127.0.0.1:8080")
      ->type_name("ADDRESS")
      ->envname("PENSTOCK_API");
  command.add_option("--admin", overrides.admin, "Where health is served, or off; default 127.0.0.1:9080")
      ->type_name("ADDRESS")
      ->envname("PENSTOCK_ADMIN");
  command.add_option("--threads", arguments.threads, "Default: one a core")
      ->type_name("N")
      ->check(CLI::Range(std::int64_t{1}, penstock::config::max_threads))
      ->envname("PENSTOCK_THREADS");
}

int run(int count, char** words) {
  CLI::App app("Penstock: exact rate limits, in memory or on Redis.", "penstock");
  app.set_version_flag("--version", "penstock " PENSTOCK_VERSION);
  app.require_subcommand(1);
  Arguments arguments;

  CLI::App& serve = *app.add_subcommand("serve", "Answer checks over HTTP");
  add_server_options(serve, arguments);
  CLI::App& check =
      *app.add_subcommand("check", "Validate a policy file, and show the most that each limit admits");
  add_server_options(check, arguments);
  CLI::App& replay =
      *app.add_subcommand("replay", "Run recorded checks through a policy, on their own clock");
  add_policy_options(replay, arguments);
  replay.add_option("--store", arguments.overrides.store, "memory, the default, or a Redis URL")
      ->type_name("URL");
  replay.add_flag("--decisions", arguments.decisions, "Print each record's decision as a line of JSON");
  replay.add_option("logs", arguments.logs, "JSON Lines files, or - for standard input")
      ->type_name("LOG")
      ->required();

  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  // Either flag beats both variables.
  if (!arguments.file && !arguments.limit) {
    arguments.file = variable("PENSTOCK_CONFIG");
    arguments.limit = variable("PENSTOCK_LIMIT");
  }
  // Secrets have no flags, since any user can read a process's arguments.
  arguments.overrides.api_token = variable("PENSTOCK_API_TOKEN");
  arguments.overrides.admin_token = variable("PENSTOCK_ADMIN_TOKEN");
  arguments.overrides.store_password = variable("PENSTOCK_STORE_PASSWORD");

  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  if (serve.parsed()) {
    return penstock::cli::serve(arguments);
  }
  return check.parsed() ? penstock::cli::check(arguments) : penstock::cli::replay(arguments);
}

}  // namespace

int main(int count, char** words) {
  try {
    return run(count, words);
  } catch (const std::exception& error) {
    std::cerr << "penstock cannot go on: " << error.what() << '\n';
    return 1;
  }
}
