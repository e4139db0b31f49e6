#include "cli/describe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "policy/rate.hpp"

namespace penstock::cli {
namespace {

using algorithms::Algorithm;
using Row = std::array<std::string, 6>;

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
  return {
      std::move(policy),
      std::move(limit),
      std::move(per),
      std::string(to_string(rule.algorithm)),
      rate,
      fmt::format("{} in any {}", with_commas(peak_per_window(rule)), period.substr(0, period.find('@')))};
}

}  // namespace

std::string describe(const policy::PolicySet& set) {
  std::vector<Row> rows{{"POLICY", "LIMIT", "PER", "ALGORITHM", "RATE", "ADMITS AT MOST"}};
  for (const policy::Policy& policy : set.policies) {
    for (const policy::Limit& limit : policy.limits) {
      rows.push_back(row_of(policy.name + (policy.shadow ? " (shadow)" : ""), limit.name,
                            subject_of(set, limit), limit.base));
      for (const policy::Tier& tier : limit.overrides) {
        std::string when;
        for (const policy::Condition& condition : tier.when) {
          when += (when.empty() ? "  when " : ", ") + condition.text;
        }
        rows.push_back(row_of("", when, "", tier));
      }
    }
  }
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    std::ranges::transform(row, widths, widths.begin(), [](const std::string& cell, std::size_t width) {
      return std::max(width, cell.size());
    });
  }
  std::string table;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      table += fmt::format("{:{}}  ", row.at(i), widths.at(i));
    }
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

}  // namespace penstock::cli
