#include "cli/commands.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/output.hpp"
#include "frontends/listeners.hpp"
#include "policy/rate.hpp"
#include "policy/summary.hpp"
#include "server/server.hpp"

namespace penstock::cli {
namespace {

Row row_of(std::string policy, std::string limit, std::string per, const policy::LimitValues& values) {
  if (!values.rule) {
    return {std::move(policy), std::move(limit), std::move(per), "", "unlimited", ""};
  }
  const algorithms::Rule& rule = *values.rule;
  const std::string rate = policy::format_numbers(rule);
  const std::string period = rule.calendar ? rule.calendar->name() : policy::format_duration(rule.window);
  return {std::move(policy),
          std::move(limit),
          std::move(per),
          std::string(name_in_policies(rule)) +
              (rule.algorithm == algorithms::anchored_window ? " from the first check" : ""),
          rate,
          of(rule).is_rate() ? fmt::format("{} in any {}", with_commas(of(rule).peak_per_window(rule)),
                                           period.substr(0, period.find('@')))
                             : rate};
}

// Makes a table of every limit and override, with the most that each admits in any span of its window.
std::string limits_table(const policy::PolicySet& set) {
  std::vector<Row> rows{{"POLICY", "LIMIT", "PER", "ALGORITHM", "RATE", "ADMITS AT MOST"}};
  policy::for_each_limit(set, [&](const policy::LimitSummary& summary) {
    rows.push_back(row_of(summary.policy + (summary.shadow ? " (shadow)" : ""), summary.name, summary.per,
                          {.rule = summary.rule}));
    if (summary.source == nullptr) {
      return;
    }
    const policy::Limit& limit = *summary.source;
    if (limit.fixed_cost) {
      rows.back()[4] += fmt::format(", cost {}", *limit.fixed_cost);
    }
    if (!limit.unit.empty()) {
      rows.back()[4] += ", in " + limit.unit;
    }
    if (limit.anchor_from) {
      rows.back()[4] += ", anchor from " + set.attributes[*limit.anchor_from].name;
    }
    if (limit.count_from) {
      rows.back()[4] += ", count from " + set.attributes[*limit.count_from].name;
    }
    for (std::size_t i = 0; i < limit.notify.size() && limit.notify.at(i) > 0; ++i) {
      rows.back()[4] += fmt::format("{}{}%", i == 0 ? ", notify at " : " and ", limit.notify.at(i));
    }
    for (std::size_t i = 0; i < limit.block_steps.size(); ++i) {
      rows.back()[4] += (i == 0 ? ", block " : " then ") + policy::format_duration(limit.block_steps[i]);
    }
    for (const policy::LimitValues& values : limit.overrides.all()) {
      rows.push_back(row_of("", "  when " + values.describe_when(), "", values));
    }
  });
  return format_table(rows);
}

// Without any policy, the server still has the limits that come with checks. The proxy has none of those.
Result<config::Config> load_for_serving(const Arguments& arguments) {
  const config::Overrides& flags = arguments.overrides;
  const bool only_inline = !arguments.file && !arguments.limit && !flags.envoy_config &&
                           !flags.for_listener("resp").address && !flags.for_listener("grpc").address &&
                           !flags.for_listener("proxy").address;
  return only_inline ? config::load_text("inline_limits: true", "the flags", flags) : load(arguments);
}

}  // namespace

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
  Result<config::Config> config = load_for_serving(arguments);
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
                      return load_for_serving(again);
                    });
  return error ? give_up(*error) : 0;
}

int check(Arguments arguments, const CheckArguments& options) {
  arguments.overrides.reads_secrets = !options.no_secrets;
  const Result<config::Config> config = load(arguments);
  if (!config) {
    return fail(config.error().message);
  }
  print(stdout, trim(limits_table(*config->policies)));
  const int status = finish_output();
  for (const config::Advice& warning : config->warnings) {
    print(stderr, warning.place + ": warning: " + warning.message);
  }
  for (const config::Advice& note : config->unchecked) {
    print(stderr, note.place + ": not checked: " + note.message);
  }
  if (const std::size_t count = config->warnings.size(); options.strict && count > 0) {
    return fail(
        fmt::format("--strict allows no warnings, and there {} {}", count == 1 ? "is" : "are", count));
  }
  return status;
}

}  // namespace penstock::cli
