#include "policy/policy.hpp"

#include "base/error.hpp"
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
  return make_error("unknown_limit", "policy '{}' has no limit {}; {}", name, quote(limit),
                    suggest(limit, names));
}

store::LimitRequest& add_limit(store::Transaction& transaction, const Policy& policy, const Limit& limit,
                               const LimitValues& values, std::string_view subject, std::int64_t cost) {
  const bool denies = policy.on_store_error == store::FailureMode::deny;
  // Filling the terms in place is measurably quicker than copying them from a temporary.
  static constexpr store::LimitTerms defaults;
  store::LimitRequest& request = transaction.limits.add(defaults);
  request.policy = policy.name;
  request.name = limit.name;
  if (values.rule) {
    request.rule = *values.rule;
  }
  request.unit = limit.unit;
  request.set_amount(limit.fixed_cost.value_or(cost));
  request.store = policy.store;
  if (!policy.shadow) {
    request.notify = limit.notify;
  }
  request.on_store_error = policy.shadow && denies ? store::FailureMode::allow : policy.on_store_error;
  request.cost_source.is_fixed = limit.fixed_cost.has_value();
  request.key.assign(policy.name, subject, values.key_suffix);
  if (!limit.block_steps.empty() && !policy.shadow) {
    request.block = {.steps = limit.block_steps, .forget_after = limit.forget_after};
  }
  return request;
}

void PolicySet::append_subject_part(std::string& out, AttributeId id,
                                    const AttributeValues& attribute_values) const {
  const Attribute& attribute = attributes[id];
  out += attribute.name;
  out += '=';
  if (attribute_values.is_hashed(id)) {
    out += attribute_values.values[id];
  } else if (id != ip_attribute || !attribute_values.ip || !attribute_values.values[id].empty()) {
    append_escaped(out, attribute_values.values[id], fingerprinter, attribute.secret);
  } else if (attribute.secret) {
    std::string address;
    attribute_values.ip->append_to(address, client_ip.ipv6_prefix);
    append_escaped(out, address, fingerprinter, attribute.secret);
  } else {
    attribute_values.ip->append_to(out, client_ip.ipv6_prefix);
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

std::optional<Error> PolicySet::check_units(UnitAmounts amounts,
                                            std::vector<std::string_view> more_units) const {
  for (const auto& [unit, amount] : amounts) {
    if (unit.empty() || (std::ranges::count(units, unit) == 0 && std::ranges::count(more_units, unit) == 0)) {
      std::erase(more_units, "");
      more_units.insert(more_units.end(), units.begin(), units.end());
      return make_error("bad_cost", "no limit has the unit {}; {}", quote(unit), suggest(unit, more_units));
    }
    if (std::ranges::count(amounts, unit, &UnitAmounts::value_type::first) > 1) {
      return make_error("bad_cost", "the unit {} is given twice; give it once", quote(unit));
    }
    if (amount < 0 || amount > algorithms::max_count) {
      return make_error("bad_cost", "the cost in {} is {}; use a whole number from 0 to 10^12", quote(unit),
                        amount);
    }
  }
  return std::nullopt;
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
  return make_error("unknown_policy", "there is no policy {}; {}", quote(name), suggest(name, names));
}

}  // namespace penstock::policy
