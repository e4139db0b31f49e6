#include "policy/summary.hpp"

#include "base/text.hpp"
#include "policy/rate.hpp"

namespace penstock::policy {
namespace {

using Visit = std::function<void(const LimitSummary&)>;

std::string subject_of(const PolicySet& set, const Limit& limit) {
  std::string names;
  for (const AttributeId id : limit.per) {
    names += (names.empty() ? "" : ",") + set.attributes[id].name;
  }
  return names.empty() ? "global" : names;
}

}  // namespace

void for_each_limit(const PolicySet& set, const Visit& visit) {
  for (const Policy& policy : set.policies) {
    for (const Limit& limit : policy.limits) {
      visit({policy.name, limit.name, subject_of(set, limit), limit.base.rule, policy.shadow,
             policy.on_store_error, &limit});
    }
  }
  if (set.envoy) {
    set.envoy->for_each_limit(visit);
  }
}

std::string format_numbers(const algorithms::Rule& rule) {
  if (of(rule).capacity_key == algorithms::CapacityKey::queue) {
    return format_rate(rule) + ", queue " + with_commas(rule.capacity - 1);
  }
  return format_rate(rule) + (rule.capacity != rule.count ? ", burst " + with_commas(rule.capacity) : "");
}

}  // namespace penstock::policy
