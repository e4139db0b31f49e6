#include "policy/summary.hpp"

#include <map>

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

void visit_tree(const DescriptorNode& parent, const LimitSummary& above, const Visit& visit) {
  for (const std::unique_ptr<DescriptorNode>& node : parent.children()) {
    LimitSummary summary = above;
    summary.per += (above.per.empty() ? "" : ",") +
                   printable(node->key + (node->value.empty() ? "" : "=") + node->value);
    if (const std::optional<DescriptorLimit>& limit = node->limit) {
      summary.name = limit->label;
      summary.rule = limit->rule;
      summary.shadow = limit->shadow;
      visit(summary);
    }
    visit_tree(*node, summary, visit);
  }
}

}  // namespace

void for_each_limit(const PolicySet& set, const Visit& visit) {
  for (const Policy& policy : set.policies) {
    for (const Limit& limit : policy.limits) {
      visit({policy.name, limit.name, subject_of(set, limit), limit.base.rule, policy.shadow,
             policy.on_store_error, &limit});
    }
  }
  std::map<std::string_view, const Domain*> domains;
  for (const auto& [name, domain] : set.domains) {
    domains.emplace(name, domain.get());
  }
  for (const auto& [name, domain] : domains) {
    visit_tree(domain->root, {domain->policy, "", "", std::nullopt, false, set.envoy_on_store_error}, visit);
  }
}

std::string format_numbers(const algorithms::Rule& rule) {
  if (rule.algorithm == algorithms::Algorithm::leaky_bucket) {
    return format_rate(rule) + ", queue " + with_commas(rule.capacity - 1);
  }
  return format_rate(rule) + (rule.capacity != rule.count ? ", burst " + with_commas(rule.capacity) : "");
}

}  // namespace penstock::policy
