#include "cli/commands.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdio>

#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/describe.hpp"
#include "replay/replay.hpp"
#include "server/server.hpp"

namespace penstock::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// A stream that has failed is found by ferror afterwards.
void print(std::FILE* stream, std::string_view line) {
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stream));
  static_cast<void>(std::fputc('\n', stream));
}

int fail(std::string_view message) {
  print(stderr, message);
  return 1;
}

int finish_output() {
  return std::fflush(stdout) == 0 && std::ferror(stdout) == 0 ? 0 : fail("cannot write to standard output");
}

Result<config::Config> load(const Arguments& arguments) {
  if (arguments.file && arguments.limit) {
    return Error{"bad_config", "both a policy file and --limit are given; give one of them"};
  }
  if (arguments.limit) {
    return config::load_limit(*arguments.limit, arguments.overrides);
  }
  if (arguments.file) {
    return config::load_file(*arguments.file, arguments.overrides);
  }
  if (arguments.overrides.envoy_config || (arguments.overrides.resp && !arguments.overrides.grpc)) {
    return config::load_text("{}", "the flags", arguments.overrides);
  }
  return Error{"bad_config", "there is no policy; give -c FILE, or a rate such as --limit 100/min"};
}

// Without SA_RESTART, so that a read from a pipe ends too.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    ::sigaction(signal, &action, nullptr);
  }
}

}  // namespace

int serve(const Arguments& arguments) {
  Result<config::Config> config = load(arguments);
  if (!config) {
    return fail(config.error().message);
  }
  for (const config::Advice& warning : config->warnings) {
    log::warn(warning.place + ": " + warning.message);
  }
  if (const std::optional<std::int64_t> threads = parse_digits(arguments.threads.value_or(""))) {
    config->server.threads = static_cast<std::size_t>(*threads);
  }
  const std::optional<Error> error =
      server::serve(*config, [again = arguments](std::shared_ptr<const policy::PolicySet> previous) mutable {
        again.overrides.previous = std::move(previous);
        return load(again);
      });
  return error ? fail(error->message) : 0;
}

int check(const Arguments& arguments) {
  const Result<config::Config> config = load(arguments);
  if (!config) {
    return fail(config.error().message);
  }
  print(stdout, trim(describe(*config->policies)));
  const int status = finish_output();
  for (const config::Advice& warning : config->warnings) {
    print(stderr, warning.place + ": warning: " + warning.message);
  }
  return status;
}

int admin(const AdminArguments& arguments) {
  const Result<std::string> text = administer(arguments);
  if (!text) {
    return fail(text.error().message);
  }
  print(stdout, trim(*text));
  return finish_output();
}

int replay(Arguments arguments) {
  // The file's store is the live one, so Redis is used only where the flag asks for it.
  arguments.overrides.store = arguments.overrides.store.value_or("memory");
  arguments.overrides.listening = false;
  Result<config::Config> config = load(arguments);
  if (!config) {
    return fail(config.error().message);
  }
  catch_interruptions();
  replay::Hooks hooks;
  hooks.interrupted = [] { return interrupted != 0 || std::ferror(stdout) != 0; };
  if (arguments.decisions) {
    hooks.on_decision = [](std::string_view line) { print(stdout, line); };
  }
  const Result<replay::Summary> summary = replay::run(*std::move(config), arguments.logs, hooks);
  if (!summary) {
    return fail(summary.error().message);
  }
  if (!arguments.decisions) {
    print(stdout, fmt::format("{} allowed, {} refused, {} unreadable", with_commas(summary->allowed),
                              with_commas(summary->refused), with_commas(summary->bad)));
  }
  const int status = finish_output();
  for (const std::string& fault : summary->first_faults) {
    print(stderr, fault);
  }
  return summary->allowed + summary->refused == 0
             ? fail(
                   "no record could be decided; give JSON Lines, each a check's "
                   "body with a time")
             : status;
}

}  // namespace penstock::cli
