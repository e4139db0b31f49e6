#include "cli/commands.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/describe.hpp"
#include "cli/output.hpp"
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
  if (arguments.overrides.envoy_config || (arguments.overrides.resp && !arguments.overrides.grpc)) {
    return config::load_text("{}", "the flags", arguments.overrides);
  }
  return Error{"bad_config", "there is no policy; give -c FILE, or a rate such as --limit 100/min"};
}

int serve(const Arguments& arguments) {
  Result<config::Config> config = load(arguments);
  if (!config) {
    return fail(config.error().message);
  }
  if (const std::optional<std::string>& format = arguments.log_format) {
    if (lowered(*format) != "text" && lowered(*format) != "json") {
      return fail(fmt::format("--log-format is {}; use text or json", quote(*format)));
    }
    config->log.format = lowered(*format) == "json" ? log::Format::json : log::Format::text;
  }
  log::set_format(config->log.format);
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

}  // namespace penstock::cli
