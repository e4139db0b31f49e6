#include "policy/policy.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace penstock::policy {

Result<const Limit*> Policy::find_limit(std::string_view limit) const {
  std::vector<std::string_view> names;
  for (const Limit& candidate : limits) {
    if (candidate.name == limit) {
      return &candidate;
    }
    names.emplace_back(candidate.name);
  }
  return Error{"unknown_limit",
               fmt::format("policy '{}' has no limit {}; {}", name, quote(limit), suggest(limit, names))};
}

void add_limit(store::Bill& bill, const Policy& policy, const Limit& limit, const Tier& tier,
               std::string_view subject, std::int64_t cost) {
  using algorithms::Algorithm;
  const auto add = [&](std::string_view suffix, const algorithms::Rule& rule) -> store::Charge& {
    store::Charge& charge = bill.charges.emplace_back();
    charge.key_offset = static_cast<std::uint32_t>(bill.text.size());
    bill.text += policy.name;
    bill.text += ":{";
    bill.text += subject;
    bill.text += suffix;
    charge.key_size = static_cast<std::uint32_t>(bill.text.size()) - charge.key_offset;
    charge.policy = policy.name;
    charge.name = limit.name;
    charge.rule = rule;
    charge.fixed_cost = limit.fixed_cost.has_value();
    charge.cost = limit.fixed_cost.value_or(cost);
    charge.on_store_error = policy.shadow && policy.on_store_error == store::FailureMode::deny
                                ? store::FailureMode::allow
                                : policy.on_store_error;
    return charge;
  };
  add(tier.key_suffix, tier.rule.value_or(algorithms::Rule{}));
  if (!limit.block_steps.empty() && !policy.shadow) {
    add(limit.held_suffix, {.algorithm = Algorithm::held,
                            .count = 1,
                            .window = std::chrono::milliseconds{1},
                            .capacity = algorithms::max_count});
    store::Charge& block =
        add(limit.block_suffix,
            {.algorithm = Algorithm::block, .count = 1, .window = limit.forget_after, .capacity = 1});
    block.fixed_cost = true;
    block.cost = 1;
    block.block_steps = limit.block_steps;
  }
}

void PolicySet::append_subject_part(std::string& out, AttributeId id, const Facts& facts) const {
  if (id != ip_attribute || !facts.ip || !facts.values[id].empty()) {
    policy::append_subject_part(out, attributes[id], facts.values[id], fingerprinter);
  } else if (attributes[id].secret) {
    std::string address;
    facts.ip->append_to(address, client_ip.ipv6_prefix);
    policy::append_subject_part(out, attributes[id], address, fingerprinter);
  } else {
    out += "ip=";
    facts.ip->append_to(out, client_ip.ipv6_prefix);
  }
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
