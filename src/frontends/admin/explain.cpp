// POST /v1/explain: how a subject's limits stand, why, and what that answer could not take into account.

#include <fmt/format.h>

#include <boost/json/array.hpp>

#include "base/text.hpp"
#include "frontends/admin/caveats.hpp"
#include "frontends/admin/service.hpp"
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
  line["untested"] = array(item.untested.begin(), item.untested.end());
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

// Returns the attributes that a bare value could belong to. Secrets come first, so that a value which is in
// use as one is never shown.
std::vector<std::string> attributes_for_bare_value(const policy::PolicySet& set,
                                                   const GivenAttribute& given) {
  const bool is_address =
      net::IpAddress::parse(std::string_view(given.value).substr(0, given.value.find('/'))).has_value();
  std::vector<std::string> names;
  for (const bool secret : {true, false}) {
    for (policy::AttributeId id = 0; id < set.attributes.size(); ++id) {
      const auto reads_it = [&](const policy::Policy& policy) {
        return std::ranges::any_of(
            policy.limits, [&](const policy::Limit& limit) { return std::ranges::count(limit.per, id) > 0; });
      };
      const bool fits = id == policy::ip_attribute
                            ? is_address || (secret && given.form == GivenAttribute::Form::hash)
                            : std::ranges::any_of(set.policies, reads_it);
      if (fits && set.attributes[id].secret == secret) {
        names.push_back(set.attributes[id].name);
      }
    }
  }
  return names;
}

// Whether a refusal's attributes have every part of the subject.
bool has_parts(std::string_view attributes, std::string_view subject) {
  while (!subject.empty()) {
    const std::string_view part = take_until(subject, ',');
    std::size_t at = attributes.find(part);
    const auto is_boundary = [&](std::size_t index) {
      return index >= attributes.size() || attributes[index] == ',' || attributes[index] == '\n';
    };
    while (at != std::string_view::npos &&
           !((at == 0 || is_boundary(at - 1)) && is_boundary(at + part.size()))) {
      at = attributes.find(part, at + 1);
    }
    if (at == std::string_view::npos) {
      return false;
    }
  }
  return true;
}

}  // namespace

// One way to read a request. A bare value has a reading for each attribute that it could belong to.
struct AdminService::Reading {
  AdminRequest request;
  std::vector<const SelectedLimit*> limits{};
  std::vector<std::string> notes{};
  std::vector<policy::LiveTable::Entry> blocks{};
  array refusals{};

  // A global limit's use is everybody's, so it says nothing of a subject.
  [[nodiscard]] bool is_own(const SelectedLimit& item) const {
    return item.subject != "global" || request.subject == "global";
  }

  [[nodiscard]] bool has_own_use() const {
    return std::ranges::any_of(limits,
                               [&](const SelectedLimit* item) { return is_own(*item) && has_use(*item); });
  }

  [[nodiscard]] bool is_known() const {
    const auto is_named = [](const policy::LiveTable::Entry& entry) {
      return entry && entry->subject != "global";
    };
    return has_own_use() || !refusals.empty() || std::ranges::any_of(blocks, is_named) ||
           std::ranges::any_of(limits,
                               [&](const SelectedLimit* item) { return is_named(item->choice.live); });
  }

  void find_refusals(const RefusalSync& sync) {
    const RefusalSync::View view = sync.of_fleet([&](std::string_view attributes, std::string_view subject) {
      if (attributes.empty() || request.subject == "global") {
        return !attributes.empty() && subject == "global";
      }
      return has_parts(attributes, request.subject) || has_parts(subject, request.subject) ||
             has_parts(attributes, request.lookup);
    });
    for (const engine::RecentRefusal& refusal : view.refusals) {
      if (refusals.size() < most_refusals_shown &&
          request.policy.value_or(refusal.policy) == refusal.policy &&
          request.limit.value_or(refusal.limit) == refusal.limit) {
        refusals.emplace_back(server::to_json(refusal));
      }
    }
    if (!view.problem.empty()) {
      notes.push_back("other instances' recent refusals may be missing: " + printable(view.problem));
    }
  }

  [[nodiscard]] object to_answer(const policy::PolicySet& set) const {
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
    return {{"limits", std::move(lines)},
            {"lookup", request.lookup},
            {"notes", std::move(all_notes)},
            {"blocks", std::move(entries)},
            {"refusals", refusals}};
  }
};

// Selects the limits, and fills their jobs with dry runs.
Result<AdminService::Reading> AdminService::start_reading(AdminRequest request) {
  RETURN_IF_ERROR(request.resolve(*set_, resolver()));
  const std::size_t first = selected_.size();
  select_limits(request, true);
  Reading reading{.request = std::move(request)};
  Caveats caveats(*set_, reading.request, resolver().attribute_values());
  for (std::size_t i = first; i < selected_.size(); ++i) {
    SelectedLimit& item = selected_[i];
    item.job.transaction().charge().dry_run = true;
    item.job.is_query = true;
    item.untested = caveats.examine(*item.policy, *item.limit, item.choice);
    if (item.choice.values->rule) {
      store::LimitRequest& added = item.add_to_job(*item.choice.values);
      // A hash is no count and no anchor, and the caveats have said so.
      std::optional<Error> error = resolver().complete_rule(*item.limit, item.choice, added.rule);
      RETURN_IF_ERROR(caveats.has_hashed_number(*item.limit) ? std::nullopt : std::move(error));
    }
    reading.limits.push_back(&item);
  }
  for (const policy::Policy& policy : set_->policies) {
    if (reading.request.policy.value_or(policy.name) != policy.name) {
      continue;
    }
    caveats.examine_unreached(policy, resolver());
    const policy::LiveTable::Entry block =
        policy.shadow ? nullptr : resolver().find_block(policy, system_now());
    if (block && std::ranges::count(reading.blocks, block) == 0) {
      reading.blocks.push_back(block);
    }
  }
  reading.notes = caveats.notes();
  return reading;
}

std::optional<Error> AdminService::explain(const AdminRequest& request) {
  std::vector<Reading> readings;
  if (!request.has_bare_value()) {
    ASSIGN_OR_RETURN(Reading reading, start_reading(request));
    readings.push_back(std::move(reading));
  }
  for (const std::string& name : request.has_bare_value()
                                     ? attributes_for_bare_value(*set_, request.attributes.front())
                                     : std::vector<std::string>()) {
    AdminRequest named = request;
    named.attributes.front().name = name;
    if (Result<Reading> reading = start_reading(std::move(named))) {
      readings.push_back(*std::move(reading));
    } else if (reading.error().code != "bad_attribute") {
      return reading.error();
    }
  }
  if (readings.empty()) {
    return Error{"no_subject",
                 "no limit counts by a value like this one; name its attribute, like NAME=VALUE"};
  }
  run_jobs([this, readings, from_bare_value = request.has_bare_value()] {
    refresh_ = context_.refusals().refresh([=, this] { answer_with_best(readings, from_bare_value); });
  });
  return std::nullopt;
}

void AdminService::answer_with_best(std::vector<Reading> readings, bool from_bare_value) {
  std::vector<std::string> tried;
  std::vector<std::string> known;
  for (Reading& reading : readings) {
    reading.find_refusals(context_.refusals());
    if (from_bare_value) {
      (reading.is_known() ? known : tried).push_back(reading.request.attributes.front().name);
    }
  }
  // With nothing to go by, a guess could show a secret as the plain value of another attribute.
  const auto as_address =
      std::ranges::find_if(readings, [](const Reading& one) { return one.request.gives("ip"); });
  const bool may_guess = as_address != readings.end() ||
                         (readings.size() == 1 &&
                          std::ranges::none_of(set_->attributes, [&](const policy::Attribute& attribute) {
                            return attribute.secret && !readings.front().request.gives(attribute.name);
                          }));
  if (from_bare_value && known.empty() && !may_guess) {
    answer_(make_error("no_subject",
                       "no use, block or recent refusal is recorded for this value as {}; to see its limits, "
                       "name the attribute, like {}=VALUE",
                       fmt::join(tried, " or "), tried.front()));
    return;
  }
  const auto guess = as_address != readings.end() ? as_address : readings.begin();
  Reading& best = *(known.empty() ? guess : std::ranges::find_if(readings, &Reading::is_known));
  for (std::size_t i = 1; i < known.size(); ++i) {
    best.notes.push_back(
        fmt::format("the value was taken as {}, and is also known as {}", known.front(), known[i]));
  }
  if (best.limits.empty() && best.blocks.empty() && best.refusals.empty()) {
    Error error = no_subject();
    error.message += best.notes.empty() ? "" : fmt::format(" ({})", fmt::join(best.notes, "; "));
    answer_(error);
    return;
  }
  answer_(best.to_answer(*set_));
}

}  // namespace penstock::server::admin
