#include "cli/commands.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/describe.hpp"
#include "cli/output.hpp"
#include "frontends/listeners.hpp"
#include "server/server.hpp"

namespace penstock::cli {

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
  if (arguments.overrides.envoy_config || (arguments.overrides.for_listener("resp").address &&
                                           !arguments.overrides.for_listener("grpc").address)) {
    return config::load_text("{}", "the flags", arguments.overrides);
  }
  return Error{"bad_config", "there is no policy; give -c FILE, or a rate such as --limit 100/min"};
}

int serve(const Arguments& arguments) {
  const std::string given = lowered(arguments.log_format.value_or(""));
  Result<config::Config> config = load(arguments);
  const bool json = given.empty() ? config && config->log.format == log::Format::json : given == "json";
  log::set_format(json ? log::Format::json : log::Format::text);
  const auto give_up = [json](const Error& error) {
    json ? log::error(error.message) : print(stderr, error.message);
    return 1;
  };
  if (!config) {
    return give_up(config.error());
  }
  for (const config::Advice& warning : config->warnings) {
    log::warn(warning.place + ": " + warning.message);
  }
  if (const std::optional<std::int64_t> threads = parse_digits(arguments.threads.value_or(""))) {
    config->server.threads = static_cast<std::size_t>(*threads);
  }
  const std::optional<Error> error =
      server::serve(*config, server::listener_kinds(),
                    [again = arguments](std::shared_ptr<const policy::PolicySet> previous,
                                        std::vector<config::FileStamp>& files) mutable {
                      again.overrides.files_read = &files;
                      again.overrides.previous = std::move(previous);
                      return load(again);
                    });
  return error ? give_up(*error) : 0;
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

}  // namespace penstock::cli
