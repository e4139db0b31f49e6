#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "base/text.hpp"
#include "base/version.hpp"
#include "cli/commands.hpp"
#include "config/listeners.hpp"

namespace {

using penstock::cli::AdminArguments;
using penstock::cli::Arguments;
using penstock::cli::LogArguments;

void add_policy_options(CLI::App& command, Arguments& arguments) {
  command.add_option("-c,--config", arguments.file, "The policy file (PENSTOCK_CONFIG)")->type_name("FILE");
  command
      .add_option("--limit", arguments.limit,
                  "In place of a file: one rate for each address (PENSTOCK_LIMIT)")
      ->type_name("RATE");
}

// The variable that stands for a flag: PENSTOCK_LOG_FORMAT for log-format.
std::string variable_for(std::string_view flag) {
  std::string variable = "PENSTOCK_";
  for (const char c : flag) {
    variable += c == '-' ? '_' : penstock::to_upper(c);
  }
  return variable;
}

struct Flag {
  std::string_view name;
  std::string type;
  std::string help;
  std::optional<std::string>& value;
};

// The flags of `serve` and `check`, each of which also has a variable.
std::vector<Flag> server_flags(Arguments& arguments) {
  penstock::config::Overrides& overrides = arguments.overrides;
  std::vector<Flag> flags{{"store", "URL", "memory, or a Redis URL", overrides.store}};
  for (const penstock::config::ListenerSetting& listener : penstock::config::listener_settings) {
    const std::string usual =
        listener.default_address == "off" ? "" : "; default " + std::string(listener.default_address);
    flags.push_back({listener.name, "ADDRESS", std::string(listener.help) + usual,
                     overrides.listeners[listener.name].address});
  }
  flags.push_back({"upstream", "URL", "The app that the proxy protects", overrides.upstream});
  flags.push_back(
      {"envoy-config", "PATH", "The YAML of Envoy's service: a file or a folder", overrides.envoy_config});
  flags.push_back({"log-format", "FORMAT", "text, the default, or json", arguments.log_format});
  flags.push_back({"threads", "N", "Default: one a CPU, within the quota", arguments.threads});
  return flags;
}

void add_server_options(CLI::App& command, Arguments& arguments) {
  add_policy_options(command, arguments);
  for (const Flag& flag : server_flags(arguments)) {
    command
        .add_option("--" + std::string(flag.name), flag.value,
                    flag.help + " (" + variable_for(flag.name) + ")")
        ->type_name(flag.type);
  }
}

void add_log_options(CLI::App& command, LogArguments& logs) {
  command.add_option("logs", logs.logs, "Logs in any order, also gzipped; - is standard input")
      ->type_name("LOG")
      ->required();
  command
      .add_option("--format", logs.format, "An nginx log_format, for a log that is neither combined nor JSON")
      ->type_name("STRING");
  command
      .add_option("--field", logs.fields,
                  "Which field of the log holds an attribute, like tenant=remote_user")
      ->type_name("ATTRIBUTE=FIELD")
      ->allow_extra_args(false);
}

CLI::App& add_replay_command(CLI::App& app, Arguments& arguments, LogArguments& logs) {
  CLI::App& command =
      *app.add_subcommand("replay", "Show whom a policy would have refused in recorded traffic");
  add_policy_options(command, arguments);
  add_log_options(command, logs);
  command.add_option("--store", arguments.overrides.store, "memory, the default, or a Redis URL")
      ->type_name("URL");
  command.add_option("--against", logs.against, "An older policy file, to see who is newly refused or freed")
      ->type_name("FILE");
  command.add_flag("--compare-algorithms", logs.compare_algorithms,
                   "Also run each limit under all five algorithms");
  command.add_option("--top", logs.top, "How many subjects to list; default 20")
      ->type_name("N")
      ->check(CLI::Range(0, 200'000).description(""));
  command.add_option("--html", logs.html, "Also write the report as a page with charts")->type_name("FILE");
  CLI::Option* const json = command.add_flag("--json", logs.json, "Print the report as JSON");
  command.add_flag("--decisions", logs.decisions, "Print each record's decision as a line of JSON")
      ->excludes(json);
  return command;
}

CLI::App& add_suggest_command(CLI::App& app, LogArguments& logs) {
  CLI::App& command = *app.add_subcommand("suggest", "Print a policy file that fits recorded traffic");
  add_log_options(command, logs);
  command.add_option("--per", logs.per, "The attribute to count by; default ip")->type_name("ATTRIBUTE");
  command.add_option("--share", logs.share, "The subjects to leave untouched; default 99.5")
      ->type_name("PERCENT");
  command.add_option("--capacity", logs.capacity, "What the backend sustains, like 500/s")->type_name("RATE");
  return command;
}

CLI::App& add_admin_command(CLI::App& parent, const std::string& name, const std::string& purpose,
                            AdminArguments& arguments) {
  CLI::App& command = *parent.add_subcommand(name, purpose);
  command.callback([&arguments, name] { arguments.command = name; });
  if (name != "list") {
    command.add_option("attributes", arguments.attributes, "Whom it is for, like tenant=acme; or global")
        ->type_name("NAME=VALUE");
  }
  command
      .add_option("-p,--policy", arguments.policy,
                  name == "set" || name == "remove" ? "The policy" : "Only this policy")
      ->type_name("NAME");
  if (name == "explain" || name == "reset" || name == "remove") {
    command.add_option("--limit", arguments.limit, "Only this limit of the policy")->type_name("NAME");
  }
  if (name == "block" || name == "set") {
    command
        .add_option("--for", arguments.length,
                    name == "block" ? "How long; default 24h" : "How long; default for ever")
        ->type_name("LENGTH");
    command.add_option("--note", arguments.note, "Why, for whoever looks next")->type_name("TEXT");
  }
  command.add_flag("--json", arguments.json, "Print the admin API's answer");
  command.add_option("--admin", arguments.address, "The admin port; default 127.0.0.1:9080 (PENSTOCK_ADMIN)")
      ->type_name("ADDRESS");
  command
      .add_option("-c,--config", arguments.file,
                  "A policy file with the port and its token (PENSTOCK_CONFIG)")
      ->type_name("FILE");
  command.add_flag("--tls", arguments.tls, "Connect with TLS");
  command.add_option("--ca-file", arguments.tls_files.ca_file, "Whom to believe, for TLS")->type_name("FILE");
  command.add_option("--cert-file", arguments.tls_files.cert_file, "A client certificate")->type_name("FILE");
  command.add_option("--key-file", arguments.tls_files.key_file, "Its key")->type_name("FILE");
  return command;
}

void add_admin_commands(CLI::App& app, AdminArguments& arguments) {
  add_admin_command(app, "explain", "Show how a subject's limits stand, and why", arguments);
  add_admin_command(app, "reset", "Forget what a subject has used", arguments);
  add_admin_command(app, "block", "Refuse a subject for a while", arguments);
  add_admin_command(app, "unblock", "Lift a subject's blocks", arguments);
  CLI::App& overrides = *app.add_subcommand("override", "Change limits while the server runs");
  overrides.require_subcommand(1);
  add_admin_command(overrides, "set", "Give a subject other numbers", arguments)
      .add_option("--to", arguments.numbers,
                  "Like minute=500/min or 'minute={rate: 500/min, burst: 50}'; or unlimited")
      ->type_name("LIMIT=NUMBERS")
      ->allow_extra_args(false)
      ->required();
  add_admin_command(overrides, "list", "Show the live overrides and blocks", arguments);
  add_admin_command(overrides, "remove", "Go back to the policy file's numbers", arguments)
      .add_option("--id", arguments.id, "In place of a policy and attributes: an id from list --json")
      ->type_name("ID");
}

void fall_back(std::optional<std::string>& value, const std::string& variable) {
  const char* const set = std::getenv(variable.c_str());
  if (!value && set != nullptr && *set != '\0') {
    value = set;
  }
}

// Reads the environment without CLI11, which would also apply other commands' variables.
void add_variables(Arguments& arguments, bool replaying) {
  // Either flag beats both variables.
  if (!arguments.file && !arguments.limit) {
    fall_back(arguments.file, "PENSTOCK_CONFIG");
    fall_back(arguments.limit, "PENSTOCK_LIMIT");
  }
  // Secrets have no flags, since any user can read a process's arguments.
  penstock::config::Overrides& overrides = arguments.overrides;
  fall_back(overrides.store_password, "PENSTOCK_STORE_PASSWORD");
  if (replaying) {
    return;
  }
  for (const penstock::config::ListenerSetting& listener : penstock::config::listener_settings) {
    if (listener.access == penstock::config::ListenerSetting::Access::own_token) {
      fall_back(overrides.listeners[listener.name].token, variable_for(listener.name) + "_TOKEN");
    }
  }
  for (const Flag& flag : server_flags(arguments)) {
    fall_back(flag.value, variable_for(flag.name));
  }
}

int run(int count, char** words) {
  CLI::App app("Penstock: exact rate limits, in memory or on Redis.", "penstock");
  app.set_version_flag("--version", "penstock " + std::string(penstock::version));
  app.require_subcommand(1);
  Arguments arguments;

  CLI::App& serve = *app.add_subcommand("serve", "Answer checks over HTTP, gRPC and RESP, and proxy an app");
  add_server_options(serve, arguments);
  CLI::App& check =
      *app.add_subcommand("check", "Validate a policy file, and show the most that each limit admits");
  add_server_options(check, arguments);
  LogArguments logs;
  const CLI::App& replay = add_replay_command(app, arguments, logs);
  const CLI::App& suggest = add_suggest_command(app, logs);

  AdminArguments admin;
  add_admin_commands(app, admin);

  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (!admin.command.empty()) {
    fall_back(admin.address, "PENSTOCK_ADMIN");
    fall_back(admin.file, "PENSTOCK_CONFIG");
    fall_back(admin.token, "PENSTOCK_ADMIN_TOKEN");
    return penstock::cli::admin(admin);
  }
  if (suggest.parsed()) {
    return penstock::cli::suggest(logs);
  }
  add_variables(arguments, replay.parsed());
  const std::optional<std::int64_t> threads = penstock::parse_digits(arguments.threads.value_or("1"));
  if (threads < 1 || threads > penstock::config::max_threads) {
    std::cerr << "--threads is " << penstock::quote(arguments.threads.value_or("")) << "; use 1 to "
              << penstock::config::max_threads << '\n';
    return 2;
  }

  if (const std::string format = penstock::lowered(arguments.log_format.value_or("text"));
      format != "text" && format != "json") {
    std::cerr << "--log-format is " << penstock::quote(format) << "; use text or json\n";
    return 2;
  }

  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  if (serve.parsed()) {
    static_cast<void>(std::signal(SIGHUP, SIG_IGN));  // Until there is something to reload.
    return penstock::cli::serve(arguments);
  }
  return check.parsed() ? penstock::cli::check(arguments) : penstock::cli::replay(arguments, logs);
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
