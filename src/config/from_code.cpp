#include "config/from_code.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace penstock::config {
namespace {

using Members = std::vector<std::string>;

std::string yaml_string(std::string_view text) {
  std::string out;
  append_json_string(out, text);
  return out;
}

std::string map_of(const Members& members) { return fmt::format("{{{}}}", fmt::join(members, ", ")); }

std::string list_of(Members texts) {
  std::ranges::transform(texts, texts.begin(), yaml_string);
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

Members members_of(const Numbers& numbers) {
  Members members;
  if (!numbers.rate.empty()) {
    members.push_back("rate: " + yaml_string(numbers.rate));
  }
  for (const auto& [key, number] :
       {std::pair("burst", numbers.burst), {"queue", numbers.queue}, {"max", numbers.max}}) {
    if (number) {
      members.push_back(fmt::format("{}: {}", key, *number));
    }
  }
  return members;
}

std::string text_of(const Limit& limit) {
  Members members = members_of(limit.numbers);
  members.push_back(fmt::format("algorithm: {}",
                                algorithms::algorithm_names.at(static_cast<std::size_t>(limit.algorithm))));
  Members steps;
  for (const std::chrono::milliseconds step : limit.block) {
    steps.push_back(fmt::format("{}ms", step.count()));
  }
  for (const auto& [given, member] :
       {std::pair(!limit.per.empty(), "per: " + list_of(limit.per)),
        {!limit.timezone.empty(), "timezone: " + yaml_string(limit.timezone)},
        {limit.cost.has_value(), fmt::format("cost: {}", limit.cost.value_or(1))},
        {!steps.empty(), "block: " + list_of(steps)}}) {
    if (given) {
      members.push_back(member);
    }
  }
  return yaml_string(limit.name) + ": " + map_of(members);
}

std::string text_of(const Override& change) {
  Members when;
  for (const auto& [name, values] : change.when) {
    when.push_back(yaml_string(name) + ": " + (values.empty() ? "null" : list_of(values)));
  }
  Members limits;
  for (const auto& [name, numbers] : change.limits) {
    limits.push_back(yaml_string(name) + ": " +
                     (numbers.rate == "unlimited" ? numbers.rate : map_of(members_of(numbers))));
  }
  return map_of({"when: " + map_of(when), "limits: " + map_of(limits)});
}

template <typename Part>
Members texts_of(const std::vector<Part>& parts) {
  Members texts;
  std::ranges::transform(parts, std::back_inserter(texts), [](const Part& part) { return text_of(part); });
  return texts;
}

std::string line_of(const Policy& policy) {
  Members members{"per: " + (policy.per.empty() ? "global" : list_of(policy.per)),
                  "limits: " + map_of(texts_of(policy.limits)),
                  fmt::format("overrides: [{}]", fmt::join(texts_of(policy.overrides), ", ")),
                  fmt::format("on_store_error: {}",
                              store::failure_mode_names.at(static_cast<std::size_t>(policy.on_store_error))),
                  policy.shadow ? "mode: shadow" : "mode: enforce"};
  if (policy.fallback_to_ip) {
    members.emplace_back("fallback: ip");
  }
  return fmt::format("  {}: {}\n", yaml_string(policy.name), map_of(members));
}

}  // namespace

Result<Config> load_policies(const std::vector<Policy>& policies, const Overrides& overrides) {
  std::string text = "policies:\n";
  for (const Policy& policy : policies) {
    text += line_of(policy);
  }
  Result<Config> config = load_text(std::move(text), "", overrides);
  std::string_view message = config ? std::string_view() : config.error().message;
  if (!message.starts_with(':')) {
    return config;
  }
  // `:line:column: cause`, where each line after the first is one policy.
  message.remove_prefix(1);
  const auto index = static_cast<std::size_t>(parse_digits(take_until(message, ':')).value_or(0) - 2);
  take_until(message, ' ');
  return Error{
      config.error().code,
      (index < policies.size() ? "policy " + quote(policies[index].name) + ": " : "") + std::string(message)};
}

}  // namespace penstock::config
