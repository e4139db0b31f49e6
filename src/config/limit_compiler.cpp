#include "config/limit_compiler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "policy/rate.hpp"

namespace penstock::config {
namespace {

using algorithms::CapacityKey;
using algorithms::Rule;

constexpr std::size_t max_name_length = 64;
constexpr std::size_t max_block_steps = 16;
constexpr Micros default_forget_after = std::chrono::hours{24};

std::int64_t check_count(const Number& number, std::string_view what, std::int64_t least) {
  return require_between(number.place, what, number.value, least, algorithms::max_count);
}

Rule parse_rate(const Text& rate, Algorithm algorithm, TimeZone zone) {
  if (!algorithms::definition(algorithm).is_rate()) {
    rate.fail("a concurrency limit has no rate; give it a max, as in {max: 3}");
  }
  if (algorithm == algorithms::anchored_window && !policy::parse_rate(rate.value, algorithm, zone) &&
      policy::parse_rate(rate.value, Algorithm::fixed_window, zone)) {
    rate.fail("months and years have no fixed length, which anchor: first_check needs; write 30d or 365d");
  }
  return require_at(rate.place, policy::parse_rate(rate.value, algorithm, zone));
}

Rule compile_rule(const LimitSpec& spec) {
  const NumbersSpec& numbers = spec.numbers;
  if (algorithms::by_id.at(static_cast<std::size_t>(spec.algorithm)) == nullptr ||
      !algorithms::definition(spec.algorithm).in_policies) {
    spec.name.fail("this limit's algorithm does not exist; use a value of penstock::Algorithm");
  }
  const std::optional<TimeZone> zone = spec.timezone ? TimeZone::find(spec.timezone->value) : TimeZone();
  if (!zone && spec.timezone) {
    spec.timezone->fail(fmt::format("unknown time zone {}; use an IANA name, such as Europe/Berlin or UTC",
                                    quote(spec.timezone->value)));
  }
  if (spec.anchor && spec.algorithm != Algorithm::fixed_window) {
    throw ConfigError(*spec.anchor,
                      "anchor says where a fixed window starts; add algorithm: fixed_window, or remove it");
  }
  // A concurrency limit's window is a placeholder, which each hold replaces with its length.
  Rule rule{.algorithm = spec.algorithm, .window = std::chrono::milliseconds{1}};
  if (numbers.rate) {
    rule = parse_rate(*numbers.rate, spec.anchor ? algorithms::anchored_window : spec.algorithm,
                      zone.value_or(TimeZone()));
  } else if (of(rule).is_rate()) {
    throw ConfigError(numbers.place, "this limit has no rate; add one, such as rate: 100/min");
  } else if (!numbers.max) {
    throw ConfigError(numbers.place, "this concurrency limit has no max; add one, such as max: 3");
  }
  if (spec.timezone && !rule.calendar) {
    spec.timezone->fail(
        "timezone has no effect here; remove it, or use algorithm: fixed_window with a rate per "
        "day, week, month or year, and no anchor");
  }
  apply_capacity(numbers, rule);
  return rule;
}

void compile_cost_and_block(const LimitSpec& spec, policy::Limit& limit) {
  if (!algorithms::definition(spec.algorithm).is_rate()) {
    const std::string message =
        "a concurrency limit counts each open hold as 1, and open holds start no block; remove this";
    if (spec.cost) {
      spec.cost->fail(message);
    }
    if (spec.block) {
      spec.block->fail(message);
    }
    limit.fixed_cost = 1;
  }
  if (spec.cost) {
    limit.fixed_cost = check_count(*spec.cost, "cost", 1);
  }
  if (spec.block) {
    for (const Text& step : spec.block->value) {
      limit.block_steps.push_back(require_at(step.place, policy::parse_duration(step.value)));
    }
    if (limit.block_steps.empty() || limit.block_steps.size() > max_block_steps) {
      spec.block->fail(
          fmt::format("block lists {} lengths; give 1 to {}", limit.block_steps.size(), max_block_steps));
    }
  }
  limit.forget_after = limit.block_steps.size() > 1 ? default_forget_after : std::chrono::milliseconds{1};
  if (spec.forget) {
    if (limit.block_steps.size() < 2) {
      spec.forget->fail(
          "forget says when a block stops escalating; remove it, or list several lengths under block");
    }
    limit.forget_after = require_at(spec.forget->place, policy::parse_duration(spec.forget->value));
  }
}

void compile_unit(const LimitSpec& spec, policy::Limit& limit) {
  if (!spec.unit || check_name(*spec.unit, "unit") == policy::default_unit) {
    return;
  }
  if (limit.fixed_cost) {
    spec.unit->fail(spec.cost ? "a limit with a unit is charged the check's amount, so it has no cost of its "
                                "own; remove one of the two"
                              : "a concurrency limit counts open holds, and has no unit; remove it");
  }
  limit.unit = spec.unit->value;
}

void compile_thresholds(const LimitSpec& spec, policy::Limit& limit) {
  constexpr std::int64_t max_percent = 10'000;
  std::set<std::int64_t> percents;
  for (const Number& percent : spec.notify) {
    if (spec.algorithm != Algorithm::fixed_window) {
      percent.fail(
          "notify needs periods, so that a threshold is crossed once in each; add algorithm: fixed_window");
    }
    percents.insert(require_between(percent.place, "a percentage of notify", percent.value, 1, max_percent));
    if (percents.size() > limit.notify.size()) {
      percent.fail(fmt::format("notify lists too many percentages; give {} at most", limit.notify.size()));
    }
  }
  std::ranges::transform(percents, limit.notify.begin(),
                         [](std::int64_t percent) { return static_cast<std::uint16_t>(percent); });
}

// Returns the number, after checking that this key belongs to the rule's algorithm.
std::optional<Number> check_key(CapacityKey key, std::string_view word, const std::optional<Number>& number,
                                const Rule& rule) {
  if (number && of(rule).capacity_key != key) {
    number->fail(
        fmt::format("{} belongs to {}, and this limit is a {}; remove it, or change the algorithm", word,
                    std::ranges::find(algorithms::all(), key, &algorithms::Definition::capacity_key)->name,
                    name_in_policies(rule)));
  }
  return number;
}

}  // namespace

const std::string& check_name(const Text& name, std::string_view what) {
  if (!is_word(name.value, "_-.") || name.value.size() > max_name_length) {
    name.fail(fmt::format("{} is not a valid {} name; use 1 to {} ASCII letters, digits, '_', '-' and '.'",
                          quote(name.value), what, max_name_length));
  }
  return name.value;
}

policy::Limit compile_limit(const LimitSpec& spec) {
  const Rule rule = compile_rule(spec);
  policy::Limit limit{.name = check_name(spec.name, "limit")};
  limit.base = {.rule = rule, .key_suffix = store::Key::suffix_for(limit.name, rule)};
  compile_cost_and_block(spec, limit);
  compile_unit(spec, limit);
  compile_thresholds(spec, limit);
  return limit;
}

policy::LimitValues compile_override(const policy::Limit& limit, const NumbersSpec& numbers) {
  if (numbers.unlimited) {
    return {};
  }
  const Rule base = limit.base.rule.value_or(Rule{});
  Rule rule = base;
  if (numbers.rate) {
    rule = parse_rate(*numbers.rate, base.algorithm, base.calendar ? base.calendar->zone() : TimeZone());
    // A burst follows the new rate, but a queue keeps its length, and an overage its size.
    rule.capacity = of(rule).capacity_key == CapacityKey::queue ? base.capacity : rule.capacity;
    if (of(rule).has_periods) {
      set_overage(rule, overage_of(base));
    }
  }
  apply_capacity(numbers, rule);
  return {.rule = rule,
          .key_suffix = store::Key::suffix_for(limit.name, rule),
          .gives_rate = numbers.rate.has_value(),
          .gives_overage = numbers.overage.has_value()};
}

void apply_capacity(const NumbersSpec& numbers, Rule& rule) {
  if (const std::optional<Number> burst = check_key(CapacityKey::burst, "burst", numbers.burst, rule)) {
    rule.capacity = check_count(*burst, "burst", 0);
    if (rule.count == 0 && rule.capacity > 0) {
      burst->fail("a zero rate never refills its burst; remove burst, or raise the rate");
    }
    if (rule.count > 0 && rule.capacity == 0) {
      burst->fail("burst is 0; use 1 or more");
    }
  }
  if (const std::optional<Number> queue = check_key(CapacityKey::queue, "queue", numbers.queue, rule)) {
    rule.capacity = check_count(*queue, "queue", 0) + 1;
  }
  if (const std::optional<Number> most = check_key(CapacityKey::max, "max", numbers.max, rule)) {
    rule.count = rule.capacity = check_count(*most, "max", 0);
  }
  if (numbers.overage) {
    if (!of(rule).has_periods) {
      numbers.overage->fail(fmt::format(
          "overage belongs to fixed_window, and this limit is a {}; remove it, or change the algorithm",
          name_in_policies(rule)));
    }
    set_overage(rule, check_count(*numbers.overage, "overage", 0));
  }
  if (of(rule).capacity_key == CapacityKey::queue && rule.count == 0) {
    throw ConfigError(
        numbers.place,
        "a leaky bucket with a zero rate never drains; raise the rate, or refuse all with a token_bucket");
  }
  using algorithms::Wide;
  if (of(rule).is_bucket() &&
      Wide{rule.capacity} * rule.window.count() > Wide{algorithms::max_drain_time.count()} * rule.count) {
    throw ConfigError(
        numbers.place,
        "this bucket takes over 100 years to drain; lower its burst or queue, or raise the rate");
  }
}

}  // namespace penstock::config
