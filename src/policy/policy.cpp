#include "policy/policy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace penstock::policy {

bool Condition::holds(const Facts& facts) const {
  if (attribute == ip_attribute && facts.ip) {
    return std::ranges::any_of(ranges, [ip = *facts.ip](const auto& range) { return range.contains(ip); });
  }
  return facts.has(attribute) ? values.contains(facts.values[attribute]) : if_absent;
}

std::string key_suffix(std::string_view limit, const algorithms::Rule& rule) {
  constexpr std::array<std::string_view, 5> codes{"tb", "fw", "sl", "sc", "lb"};
  return fmt::format("}}:{}:{}{}:v1", limit, codes.at(static_cast<std::size_t>(rule.algorithm)),
                     rule.calendar ? "-" + rule.calendar->name() : std::to_string(ceil_millis(rule.window)));
}

const Tier& Limit::tier_for(const Facts& facts) const {
  for (const Tier& tier : overrides) {
    if (std::ranges::all_of(tier.when, [&](const Condition& condition) { return condition.holds(facts); })) {
      return tier;
    }
  }
  return base;
}

PolicySet::PolicySet() {
  for (const std::string_view name : {"ip", "method", "host", "path", "route"}) {
    intern(name);
  }
}

AttributeId PolicySet::intern(std::string_view name) {
  const auto [found, added] = attribute_ids.try_emplace(std::string(name), attributes.size());
  if (added) {
    attributes.push_back({.name = std::string(name)});
  }
  return found->second;
}

Result<PolicyId> PolicySet::find_policy(std::string_view name) const {
  if (const auto found = policy_ids.find(name); found != policy_ids.end()) {
    return found->second;
  }
  std::vector<std::string_view> names;
  names.reserve(policies.size());
  for (const Policy& policy : policies) {
    names.emplace_back(policy.name);
  }
  return Error{"unknown_policy", fmt::format("there is no policy {}; {}", quote(name), suggest(name, names))};
}

}  // namespace penstock::policy
