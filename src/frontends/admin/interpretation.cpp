#include "frontends/admin/interpretation.hpp"

#include <boost/json/array.hpp>

#include "base/text.hpp"
#include "policy/rate.hpp"
#include "server/refusal_report.hpp"

namespace penstock::server::admin {
namespace {

using boost::json::array;
using boost::json::object;
using boost::json::value;

constexpr std::size_t most_refusals_shown = 20;

object describe_source(const policy::Resolver::Choice& choice) {
  object source{{"kind", store::numbers_source_names.at(static_cast<std::size_t>(choice.source()))}};
  if (choice.live) {
    source["when"] = choice.live->subject;
    source["until"] = to_json(choice.live->until);
    source["note"] = choice.live->note;
  } else if (choice.source() == store::NumbersSource::file_override) {
    source["when"] = choice.values->describe_when();
  }
  return source;
}

// Describes the operator's block or the limit's own, whichever ends later.
value describe_block(const store::Outcome& outcome, const policy::LiveTable::Entry& block_entry) {
  const std::optional<algorithms::BlockState> own =
      outcome.limits.empty() ? std::nullopt : outcome.limits.front().block;
  if (own && own->at < own->until && (!block_entry || block_entry->until < own->until)) {
    return {{"by", "limit"}, {"until", to_json(own->until)}, {"offences", own->offences}};
  }
  return block_entry ? value{{"by", "operator"},
                             {"until", to_json(block_entry->until)},
                             {"when", block_entry->subject},
                             {"note", block_entry->note}}
                     : value();
}

object explain_limit(const SelectedLimit& item) {
  object line = item.identify();
  line["algorithm"] = name_in_policies(item.limit->base.rule.value_or(algorithms::Rule{}));
  line["shadow"] = item.policy->shadow;
  line["rate"] = "unlimited";
  if (!item.job.transaction().limits.empty()) {
    const store::LimitResult& result = item.job.outcome().limits.front();
    const algorithms::Rule& rule = result.rule(item.job.transaction().limits[0]);
    const algorithms::Remaining remaining = of(rule).remaining(rule, result.before);
    line["rate"] = policy::format_rate(rule);
    line["limit"] = stated_limit(rule);
    line["used"] = load(rule, result.before);
    line["remaining"] = remaining.count;
    line["reset_after_ms"] = ceil_millis(remaining.reset_after);
    if (const std::int64_t overage = overage_of(rule); overage > 0) {
      line["overage"] = overage == algorithms::max_count ? value("unlimited") : value(overage);
      line["overage_used"] = std::max<std::int64_t>(load(rule, result.before) - rule.count, 0);
    }
  }
  if (!item.limit->unit.empty()) {
    line["unit"] = item.limit->unit;
  }
  line["untested"] = array(item.untested.numbers.begin(), item.untested.numbers.end());
  line["untested_blocks"] = array(item.untested.blocks.begin(), item.untested.blocks.end());
  line["source"] = describe_source(item.choice);
  line["block"] = describe_block(item.job.outcome(), item.block_entry);
  return line;
}

bool has_use(const SelectedLimit& item) {
  if (item.job.transaction().limits.empty()) {
    return false;
  }
  const store::LimitResult& result = item.job.outcome().limits.front();
  return result.is_banned() || load(result.rule(item.job.transaction().limits[0]), result.before) > 0;
}

// Whether a refusal's context has every part of the subject.
bool has_parts(std::string_view context, std::string_view subject) {
  while (!subject.empty()) {
    const std::string_view part = take_until(subject, ',');
    std::size_t at = context.find(part);
    const auto is_boundary = [&](std::size_t index) {
      return index >= context.size() || context[index] == ',' || context[index] == '\n';
    };
    const auto is_whole_part = [&] {
      return (at == 0 || is_boundary(at - 1)) && is_boundary(at + part.size());
    };
    while (at != std::string_view::npos && !is_whole_part()) {
      at = context.find(part, at + 1);
    }
    if (at == std::string_view::npos) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool Interpretation::has_own_use() const {
  return std::ranges::any_of(limits,
                             [&](const SelectedLimit* item) { return is_own(*item) && has_use(*item); });
}

bool Interpretation::is_known() const {
  const auto is_named = [](const policy::LiveTable::Entry& entry) {
    return entry && entry->subject != "global";
  };
  return has_own_use() || !refusals.empty() || std::ranges::any_of(blocks, is_named) ||
         std::ranges::any_of(limits, [&](const SelectedLimit* item) { return is_named(item->choice.live); });
}

// A refusal belongs here if it counted by one of these limits' subjects, or if its request had all these
// attributes.
void Interpretation::find_refusals(const RefusalSync& sync) {
  StringSet subjects{request.subject};
  for (const SelectedLimit* item : limits) {
    if (is_own(*item)) {
      subjects.insert(item->subject);
    }
  }
  RefusalSync::View view = sync.of_fleet([&](std::string_view context, std::string_view subject) {
    return subjects.contains(subject) ||
           (request.subject != "global" &&
            (has_parts(context, request.subject) || has_parts(context, request.context)));
  });
  for (engine::RecentRefusal& refusal : view.list.refusals) {
    if (refusals.size() < most_refusals_shown && request.policy.value_or(refusal.policy) == refusal.policy &&
        request.limit.value_or(refusal.limit) == refusal.limit) {
      refusals.push_back(std::move(refusal));
    }
  }
  if (!view.problem.empty()) {
    notes.push_back("other instances' recent refusals may be missing: " + printable(view.problem));
  } else if (refusals.empty() && !view.list.is_complete) {
    notes.emplace_back(
        "so many subjects were refused lately that a refusal of this one may not have been kept");
  }
}

object Interpretation::to_answer(const policy::PolicySet& set) const {
  array lines;
  for (const SelectedLimit* item : limits) {
    lines.emplace_back(explain_limit(*item));
  }
  array all_notes(notes.begin(), notes.end());
  const auto is_counted = [&](const SelectedLimit* item) {
    return is_own(*item) && item->choice.values->rule;
  };
  if (std::ranges::any_of(limits, is_counted) && !has_own_use()) {
    all_notes.emplace_back(
        "no use is recorded under these limits: it has drained, or nothing was counted under exactly this "
        "value");
  }
  array entries;
  for (const policy::LiveTable::Entry& entry : blocks) {
    entries.emplace_back(to_json(*entry, set));
  }
  array recent;
  for (const engine::RecentRefusal& refusal : refusals) {
    recent.emplace_back(server::to_json(refusal));
  }
  return {{"limits", std::move(lines)},    {"context", request.context},
          {"notes", std::move(all_notes)}, {"unreached", array(partly_given.begin(), partly_given.end())},
          {"blocks", std::move(entries)},  {"refusals", std::move(recent)}};
}

}  // namespace penstock::server::admin
