#include "cli/describe.hpp"

#include <fmt/core.h>

#include <map>

#include "base/text.hpp"
#include "cli/table.hpp"
#include "policy/rate.hpp"

namespace penstock::cli {
namespace {

using algorithms::Algorithm;

std::string subject_of(const policy::PolicySet& set, const policy::Limit& limit) {
  std::string names;
  for (const policy::AttributeId id : limit.per) {
    names += (names.empty() ? "" : ",") + set.attributes[id].name;
  }
  return names.empty() ? "global" : names;
}

Row row_of(std::string policy, std::string limit, std::string per, const policy::Tier& tier) {
  if (!tier.rule) {
    return {std::move(policy), std::move(limit), std::move(per), "", "unlimited", ""};
  }
  const algorithms::Rule& rule = *tier.rule;
  std::string rate = policy::format_rate(rule);
  if (rule.algorithm == Algorithm::leaky_bucket) {
    rate += ", queue " + with_commas(rule.capacity - 1);
  } else if (rule.capacity != rule.count) {
    rate += ", burst " + with_commas(rule.capacity);
  }
  const std::string period = rule.calendar ? rule.calendar->name() : policy::format_duration(rule.window);
  return {std::move(policy),
          std::move(limit),
          std::move(per),
          std::string(to_string(rule.algorithm)),
          rate,
          is_rate(rule.algorithm) ? fmt::format("{} in any {}", with_commas(peak_per_window(rule)),
                                                period.substr(0, period.find('@')))
                                  : rate};
}

void add_rows(std::vector<Row>& rows, const std::string& domain, const policy::DescriptorNode& parent,
              const std::string& path) {
  for (const std::unique_ptr<policy::DescriptorNode>& node : parent.children()) {
    const std::string per = path + printable(node->key + (node->value.empty() ? "" : "=") + node->value);
    if (const std::optional<policy::DescriptorLimit>& limit = node->limit) {
      rows.push_back(
          row_of(domain + (limit->shadow ? " (shadow)" : ""), limit->label, per, {.rule = limit->rule}));
    }
    add_rows(rows, domain, *node, per + ',');
  }
}

}  // namespace

std::string describe(const policy::PolicySet& set) {
  std::vector<Row> rows{{"POLICY", "LIMIT", "PER", "ALGORITHM", "RATE", "ADMITS AT MOST"}};
  for (const policy::Policy& policy : set.policies) {
    for (const policy::Limit& limit : policy.limits) {
      rows.push_back(row_of(policy.name + (policy.shadow ? " (shadow)" : ""), limit.name,
                            subject_of(set, limit), limit.base));
      if (limit.fixed_cost) {
        rows.back()[4] += fmt::format(", cost {}", *limit.fixed_cost);
      }
      for (std::size_t i = 0; i < limit.block_steps.size(); ++i) {
        rows.back()[4] += (i == 0 ? ", block " : " then ") + policy::format_duration(limit.block_steps[i]);
      }
      for (const policy::Tier& tier : limit.overrides.all()) {
        rows.push_back(row_of("", "  when " + tier.describe_when(), "", tier));
      }
    }
  }
  std::multimap<std::string_view, const policy::Domain*> domains;
  for (const auto& [name, domain] : set.domains) {
    domains.emplace(name, domain.get());
  }
  for (const auto& [name, domain] : domains) {
    add_rows(rows, domain->policy, domain->root, "");
  }
  return format_table(rows);
}

}  // namespace penstock::cli
