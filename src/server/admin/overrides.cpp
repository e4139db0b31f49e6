#include <fmt/core.h>

#include <algorithm>
#include <boost/json/array.hpp>

#include "base/text.hpp"
#include "policy/parameters.hpp"
#include "server/admin/desk.hpp"

namespace penstock::server::admin {
namespace {

using boost::json::array;
using boost::json::object;
using policy::LiveOverride;

constexpr Micros usual_block = std::chrono::hours{24};
constexpr std::size_t page_size = 1000;

Error unreadable(std::string_view policy) {
  return {"bad_attribute", fmt::format("{} does not read all these attributes, so no request could match; "
                                       "use those of its per or its overrides",
                                       policy)};
}

std::string describe(const LiveOverride& entry) {
  return entry.limit.empty() ? fmt::format("block of {} on {}", entry.policy, quote(entry.subject))
                             : fmt::format("override of {}/{} for {} to {}", entry.policy, entry.limit,
                                           quote(entry.subject), quote(entry.numbers));
}

}  // namespace

void Desk::put(const std::vector<LiveOverride>& entries) {
  std::vector<store::Change> changes;
  for (const LiveOverride& entry : entries) {
    if (set_->live->size() >= policy::max_live_overrides && !set_->live->get(entry.id())) {
      answer_(Error{"too_many_overrides", "there are 1,000,000 live overrides; remove some"});
      return;
    }
    changes.push_back(entry.to_change());
  }
  site_.worker().write(std::move(changes), [this, entries](const std::optional<Error>& error) {
    if (error) {
      answer_(*error);
      return;
    }
    array lines;
    for (const LiveOverride& entry : entries) {
      const boost::json::value until = to_json(entry.until);
      log_change(fmt::format("set the {}{}{}", describe(entry),
                             until.is_null() ? "" : " until " + std::string(until.get_string()),
                             entry.note.empty() ? "" : ": " + quote(entry.note)));
      lines.emplace_back(to_json(entry));
    }
    answer_(object{{"overrides", std::move(lines)}});
  });
}

// Every id is written, since another instance may have set one a moment ago.
void Desk::remove(const std::vector<std::string>& ids, object reply) {
  std::vector<store::Change> changes;
  std::vector<policy::LiveTable::Entry> known;
  for (const std::string& id : ids) {
    changes.push_back({.id = id});
    if (const policy::LiveTable::Entry entry = set_->live->get(id); entry && entry->stands_at(system_now())) {
      known.push_back(entry);
    }
  }
  site_.worker().write(std::move(changes),
                       [this, known, reply = std::move(reply)](const std::optional<Error>& error) mutable {
                         if (error) {
                           answer_(*error);
                           return;
                         }
                         array lines;
                         for (const policy::LiveTable::Entry& entry : known) {
                           log_change("removed the " + describe(*entry));
                           lines.emplace_back(to_json(*entry));
                         }
                         reply["overrides"] = std::move(lines);
                         answer_(std::move(reply));
                       });
}

void Desk::block(const Order& order) {
  if (order.attributes.empty() && !order.policy) {
    answer_(Error{"bad_request", "this would block everybody from everything; give attributes, or a policy"});
    return;
  }
  std::vector<LiveOverride> entries;
  for (const policy::Policy& policy : set_->policies) {
    if (!policy.shadow && order.applies_to(*set_, policy)) {
      entries.push_back({.policy = policy.name,
                         .subject = order.subject(*set_, query()),
                         .note = order.note,
                         .until = system_now() + order.length.value_or(usual_block)});
    }
  }
  if (entries.empty()) {
    answer_(
        Error{"bad_attribute",
              "no enforced policy here reads all these attributes, so no request could match; use fewer"});
  } else {
    put(entries);
  }
}

void Desk::set_overrides(const Order& order) {
  if (!order.policy || (order.numbers.empty() && !order.unlimited)) {
    answer_(Error{"bad_request", "an override needs 'policy' and 'limits'; give both"});
    return;
  }
  const policy::Policy& policy = set_->policies[set_->policy_ids.at(*order.policy)];
  if (!order.applies_to(*set_, policy)) {
    answer_(unreadable("policy " + quote(policy.name)));
    return;
  }
  std::vector<std::pair<std::string, std::string>> numbers = order.numbers;
  for (std::size_t i = 0; order.unlimited && i < policy.limits.size(); ++i) {
    numbers.emplace_back(policy.limits[i].name, "unlimited");
  }
  std::vector<LiveOverride> entries;
  for (const auto& [limit, text] : numbers) {
    Result<policy::Tier> tier = config::read_tier(*set_, policy.name, limit, text);
    if (!tier) {
      answer_(tier.error());
      return;
    }
    entries.push_back({.policy = policy.name,
                       .limit = limit,
                       .subject = order.subject(*set_, query()),
                       .numbers = text,
                       .note = order.note,
                       .until = order.length ? std::optional{system_now() + *order.length} : std::nullopt,
                       .tier = std::make_shared<const policy::Tier>(*std::move(tier))});
  }
  put(entries);
}

void Desk::remove_overrides(const Order& order) {
  if (order.id.has_value() == order.policy.has_value()) {
    answer_(Error{"bad_request", "give either 'id', or 'policy' with 'attributes'"});
    return;
  }
  std::vector<std::string> ids;
  if (order.id && is_word(order.id->substr(0, order.id->find('/')), "_-.") &&
      std::ranges::count(*order.id, '/') >= 2) {
    ids.push_back(*order.id);
  }
  for (const policy::Policy& policy : set_->policies) {
    for (const policy::Limit& limit : policy.limits) {
      if (order.policy == policy.name && order.limit.value_or(limit.name) == limit.name) {
        ids.push_back(
            LiveOverride{.policy = policy.name, .limit = limit.name, .subject = order.subject(*set_, query())}
                .id());
      }
    }
  }
  remove(ids, {});
}

void Desk::list_overrides(std::string_view target) {
  const auto parameter = [&](std::string_view name) {
    const policy::Values values = policy::in_query(target, name);
    return values.all.empty() ? std::string() : values.all.back();
  };
  const std::string policy = parameter("policy");
  const std::string after = parameter("after");
  const Instant now = system_now();
  std::vector<std::pair<std::string, policy::LiveTable::Entry>> found;
  for (const policy::LiveTable::Entry& entry : site_.policies().live->all()) {
    if (std::string id = entry->id();
        id > after && entry->stands_at(now) && (policy.empty() || entry->policy == policy)) {
      found.emplace_back(std::move(id), entry);
    }
  }
  const std::size_t shown = std::min(found.size(), page_size);
  std::ranges::partial_sort(found, found.begin() + static_cast<std::ptrdiff_t>(shown));
  array lines;
  for (std::size_t i = 0; i < shown; ++i) {
    lines.emplace_back(to_json(*found[i].second));
  }
  answer_(object{
      {"overrides", std::move(lines)},
      {"next", shown < found.size() ? boost::json::value(found[shown - 1].first) : boost::json::value()}});
}

}  // namespace penstock::server::admin
