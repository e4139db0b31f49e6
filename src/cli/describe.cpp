#include "cli/describe.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "cli/table.hpp"
#include "policy/rate.hpp"
#include "policy/summary.hpp"

namespace penstock::cli {
namespace {

Row row_of(std::string policy, std::string limit, std::string per, const policy::LimitValues& limit_values) {
  if (!limit_values.rule) {
    return {std::move(policy), std::move(limit), std::move(per), "", "unlimited", ""};
  }
  const algorithms::Rule& rule = *limit_values.rule;
  const std::string rate = policy::format_numbers(rule);
  const std::string period = rule.calendar ? rule.calendar->name() : policy::format_duration(rule.window);
  return {std::move(policy),
          std::move(limit),
          std::move(per),
          std::string(of(rule).name),
          rate,
          of(rule).is_rate() ? fmt::format("{} in any {}", with_commas(of(rule).peak_per_window(rule)),
                                           period.substr(0, period.find('@')))
                             : rate};
}

}  // namespace

std::string describe(const policy::PolicySet& set) {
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
    for (std::size_t i = 0; i < limit.block_steps.size(); ++i) {
      rows.back()[4] += (i == 0 ? ", block " : " then ") + policy::format_duration(limit.block_steps[i]);
    }
    for (const policy::LimitValues& limit_values : limit.overrides.all()) {
      rows.push_back(row_of("", "  when " + limit_values.describe_when(), "", limit_values));
    }
  });
  return format_table(rows);
}

}  // namespace penstock::cli
