#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "base/text.hpp"
#include "base/version.hpp"
#include "cli/commands.hpp"
#include "config/listeners.hpp"

namespace penstock::cli {
namespace {

// Adds an option that takes a value, which the help calls `type`.
template <typename Value>
CLI::Option* add_option(CLI::App& command, const std::string& name, const std::string& type, Value& value,
                        const std::string& help) {
  return command.add_option(name, value, help)->type_name(type);
}

void add_policy_options(CLI::App& command, Arguments& arguments) {
  add_option(command, "-c,--config", "FILE", arguments.file, "The policy file (PENSTOCK_CONFIG)");
  add_option(command, "--limit", "RATE", arguments.limit,
             "In place of a file: one rate for each address (PENSTOCK_LIMIT)");
}

// The variable that stands for a flag: PENSTOCK_LOG_FORMAT for log-format.
std::string variable_for(std::string_view flag) {
  std::string variable = "PENSTOCK_";
  for (const char c : flag) {
    variable += c == '-' ? '_' : to_upper(c);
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
  config::Overrides& overrides = arguments.overrides;
  std::vector<Flag> flags{{"store", "URL", "memory, or a Redis URL", overrides.store}};
  for (const config::ListenerSetting& listener : config::listener_settings) {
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
    add_option(command, "--" + std::string(flag.name), flag.type, flag.value,
               flag.help + " (" + variable_for(flag.name) + ")");
  }
}

void add_log_options(CLI::App& command, LogArguments& logs) {
  add_option(command, "logs", "LOG", logs.input.logs, "Logs in any order, also gzipped; - is standard input")
      ->required();
  add_option(command, "--format", "STRING", logs.input.format,
             "An nginx log_format, for a log that is neither combined nor JSON");
  add_option(command, "--field", "ATTRIBUTE=FIELD", logs.fields,
             "Which field of the log holds an attribute, like tenant=remote_user")
      ->allow_extra_args(false);
}

CLI::App& add_replay_command(CLI::App& app, Arguments& arguments, LogArguments& logs) {
  CLI::App& command =
      *app.add_subcommand("replay", "Show whom a policy would have refused in recorded traffic");
  add_policy_options(command, arguments);
  add_log_options(command, logs);
  add_option(command, "--store", "URL", arguments.overrides.store, "memory, the default, or a Redis URL");
  add_option(command, "--against", "FILE", logs.against,
             "An older policy file, to see who is newly refused or freed");
  command.add_flag("--compare-algorithms", logs.replay_options.compare_algorithms,
                   "Also run each limit under every algorithm");
  add_option(command, "--top", "N", logs.replay_options.most_subjects,
             "How many subjects to list; default 20")
      ->check(CLI::Range(0, 200'000).description(""));
  add_option(command, "--html", "FILE", logs.html, "Also write the report as a page with charts");
  CLI::Option* const json = command.add_flag("--json", logs.json, "Print the report as JSON");
  command.add_flag("--decisions", logs.decisions, "Print each record's decision as a line of JSON")
      ->excludes(json);
  return command;
}

CLI::App& add_suggest_command(CLI::App& app, LogArguments& logs) {
  CLI::App& command = *app.add_subcommand("suggest", "Print a policy file that fits recorded traffic");
  add_log_options(command, logs);
  add_option(command, "--per", "ATTRIBUTE", logs.suggest_options.per,
             "The attribute to count by; default ip");
  add_option(command, "--share", "PERCENT", logs.suggest_options.share,
             "The subjects to leave untouched; default 99.5");
  add_option(command, "--headroom", "PERCENT", logs.suggest_options.headroom,
             "How much to add above what was seen; default 50");
  add_option(command, "--capacity", "RATE", logs.suggest_options.capacity,
             "What the backend sustains, like 500/s");
  return command;
}

CLI::App& add_admin_command(CLI::App& parent, const std::string& name, const std::string& purpose,
                            AdminArguments& arguments) {
  CLI::App& command = *parent.add_subcommand(name, purpose);
  command.callback([&arguments, name] { arguments.command = name; });
  if (name != "list") {
    CLI::Option* const attributes =
        add_option(command, "attributes", "NAME=VALUE", arguments.attributes,
                   name == "explain" ? "Whom it is for, like tenant=acme; or a bare value; or global"
                                     : "Whom it is for, like tenant=acme; or global");
    add_option(command, "--subject", "TEXT", arguments.subject,
               "In place of those: a subject as Penstock shows it, hashes included")
        ->excludes(attributes);
  }
  add_option(command, "-p,--policy", "NAME", arguments.policy,
             name == "set" || name == "remove" ? "The policy" : "Only this policy");
  if (name == "explain" || name == "reset" || name == "remove") {
    add_option(command, "--limit", "NAME", arguments.limit, "Only this limit of the policy");
  }
  if (name == "block" || name == "set") {
    add_option(command, "--for", "LENGTH", arguments.length,
               name == "block" ? "How long; default 24h" : "How long; default for ever");
    add_option(command, "--note", "TEXT", arguments.note, "Why, for whoever looks next");
  }
  command.add_flag("--json", arguments.json, "Print the admin API's answer");
  add_option(command, "--admin", "ADDRESS", arguments.address,
             "The admin port; default 127.0.0.1:9080 (PENSTOCK_ADMIN)");
  add_option(command, "-c,--config", "FILE", arguments.file,
             "A policy file with the port and its token (PENSTOCK_CONFIG)");
  command.add_flag("--tls", arguments.tls, "Connect with TLS");
  add_option(command, "--ca-file", "FILE", arguments.tls_files.ca_file, "Whom to believe, for TLS");
  add_option(command, "--cert-file", "FILE", arguments.tls_files.cert_file, "A client certificate");
  add_option(command, "--key-file", "FILE", arguments.tls_files.key_file, "Its key");
  return command;
}

void add_admin_commands(CLI::App& app, AdminArguments& arguments) {
  add_admin_command(app, "explain", "Show how a subject's limits stand, and why", arguments);
  add_admin_command(app, "reset", "Forget what a subject has used", arguments);
  add_admin_command(app, "block", "Refuse a subject for a while", arguments);
  add_admin_command(app, "unblock", "Lift a subject's blocks", arguments);
  CLI::App& overrides = *app.add_subcommand("override", "Change limits while the server runs");
  overrides.require_subcommand(1);
  CLI::App& set = add_admin_command(overrides, "set", "Give a subject other numbers", arguments);
  add_option(set, "--to", "LIMIT=NUMBERS", arguments.numbers,
             "Like minute=500/min or 'minute={rate: 500/min, burst: 50}'; or unlimited")
      ->allow_extra_args(false)
      ->required();
  add_admin_command(overrides, "list", "Show the live overrides and blocks", arguments);
  CLI::App& remove =
      add_admin_command(overrides, "remove", "Go back to the policy file's numbers", arguments);
  add_option(remove, "--id", "ID", arguments.id,
             "In place of a policy and attributes: an id from list --json");
}

void default_from_env(std::optional<std::string>& value, const std::string& variable) {
  const char* const set = std::getenv(variable.c_str());
  if (!value && set != nullptr && *set != '\0') {
    value = set;
  }
}

// Reads the environment without CLI11, which would also apply other commands' variables. An offline
// command takes neither its store nor any listener from there.
void add_variables(Arguments& arguments, bool offline) {
  // Either flag beats both variables.
  if (!arguments.file && !arguments.limit) {
    default_from_env(arguments.file, "PENSTOCK_CONFIG");
    default_from_env(arguments.limit, "PENSTOCK_LIMIT");
  }
  // Secrets have no flags, since any user can read a process's arguments.
  config::Overrides& overrides = arguments.overrides;
  default_from_env(overrides.store_password, "PENSTOCK_STORE_PASSWORD");
  if (offline) {
    return;
  }
  for (const config::ListenerSetting& listener : config::listener_settings) {
    if (listener.access == config::ListenerSetting::Access::own_token) {
      default_from_env(overrides.listeners[listener.name].token, variable_for(listener.name) + "_TOKEN");
    }
  }
  for (const Flag& flag : server_flags(arguments)) {
    default_from_env(flag.value, variable_for(flag.name));
  }
}

int run(int count, char** words) {
  CLI::App app("Penstock: exact rate limits, in memory or on Redis.", "penstock");
  app.set_version_flag("--version", "penstock " + std::string(version));
  app.require_subcommand(1);
  Arguments arguments;

  CLI::App& serve = *app.add_subcommand("serve", "Answer checks over HTTP, gRPC and RESP, and proxy an app");
  add_server_options(serve, arguments);
  CLI::App& check =
      *app.add_subcommand("check", "Validate a policy file, and show the most that each limit admits");
  add_server_options(check, arguments);
  CheckArguments check_options;
  check.add_flag("--strict", check_options.strict, "Fail if there is a warning");
  check.add_flag("--no-secrets", check_options.no_secrets,
                 "Do not read the secrets, keys and certificates that the file names");
  CLI::App& test =
      *app.add_subcommand("test", "Run tests of a policy file, with no store, secret or network");
  add_policy_options(test, arguments);
  std::vector<std::string> test_files;
  add_option(test, "tests", "FILE", test_files, "Files of test cases")->required();
  CLI::App& doctor =
      *app.add_subcommand("doctor", "Try the store as serve would use it, and say what to change");
  add_server_options(doctor, arguments);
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
    default_from_env(admin.address, "PENSTOCK_ADMIN");
    default_from_env(admin.file, "PENSTOCK_CONFIG");
    default_from_env(admin.token, "PENSTOCK_ADMIN_TOKEN");
    return cli::admin(admin);
  }
  if (suggest.parsed()) {
    return cli::suggest(logs);
  }
  add_variables(arguments, replay.parsed() || test.parsed());
  const std::optional<std::int64_t> threads = parse_digits(arguments.threads.value_or("1"));
  if (threads < 1 || threads > config::max_threads) {
    std::cerr << "--threads is " << quote(arguments.threads.value_or("")) << "; use 1 to "
              << config::max_threads << '\n';
    return 2;
  }

  if (const std::string format = lowered(arguments.log_format.value_or("text"));
      format != "text" && format != "json") {
    std::cerr << "--log-format is " << quote(format) << "; use text or json\n";
    return 2;
  }

  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  if (serve.parsed()) {
    static_cast<void>(std::signal(SIGHUP, SIG_IGN));  // Until there is something to reload.
    return cli::serve(arguments);
  }
  if (test.parsed()) {
    return cli::test(arguments, test_files);
  }
  if (doctor.parsed()) {
    return cli::doctor(arguments);
  }
  return check.parsed() ? cli::check(arguments, check_options) : cli::replay(arguments, logs);
}

}  // namespace
}  // namespace penstock::cli

int main(int count, char** words) {
  try {
    return penstock::cli::run(count, words);
  } catch (const std::exception& error) {
    std::cerr << "penstock cannot go on: " << error.what() << '\n';
    return 1;
  }
}
