#include <fmt/core.h>

#include <algorithm>
#include <boost/json/array.hpp>

#include "base/text.hpp"
#include "frontends/admin/service.hpp"
#include "identity/parameters.hpp"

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

void AdminService::put(const std::vector<LiveOverride>& entries) {
  std::vector<store::Change> changes;
  for (const LiveOverride& entry : entries) {
    if (set_->live->size() >= policy::max_live_overrides && !set_->live->get(entry.id())) {
      answer_(Error{"too_many_overrides", "there are 1,000,000 live overrides; remove some"});
      return;
    }
    changes.push_back(entry.to_change());
  }
  context_.worker().write(std::move(changes), [this, entries](const std::optional<Error>& error) {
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

// Unknown ids are removed too, since another instance may have set one a moment ago.
void AdminService::remove(const std::vector<std::string>& ids, object reply) {
  std::vector<store::Change> changes;
  std::vector<policy::LiveTable::Entry> known;
  for (const std::string& id : ids) {
    changes.push_back({.id = id});
    if (const policy::LiveTable::Entry entry = set_->live->get(id); entry && entry->stands_at(system_now())) {
      known.push_back(entry);
    }
  }
  context_.worker().write(std::move(changes),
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

void AdminService::block(const AdminRequest& request) {
  if (request.attributes.empty() && !request.policy) {
    answer_(Error{"bad_request", "this would block everybody from everything; give attributes, or a policy"});
    return;
  }
  std::vector<LiveOverride> entries;
  for (const policy::Policy& policy : set_->policies) {
    if (!policy.shadow && request.applies_to(*set_, policy)) {
      entries.push_back({.policy = policy.name,
                         .subject = request.subject(*set_, resolver()),
                         .note = request.note,
                         .until = system_now() + request.length.value_or(usual_block)});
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

void AdminService::set_overrides(const AdminRequest& request) {
  if (!request.policy || (request.numbers.empty() && !request.unlimited)) {
    answer_(Error{"bad_request", "an override needs 'policy' and 'limits'; give both"});
    return;
  }
  const policy::Policy& policy = set_->policies[set_->policy_ids.at(*request.policy)];
  if (!request.applies_to(*set_, policy)) {
    answer_(unreadable("policy " + quote(policy.name)));
    return;
  }
  std::vector<std::pair<std::string, std::string>> numbers = request.numbers;
  for (std::size_t i = 0; request.unlimited && i < policy.limits.size(); ++i) {
    numbers.emplace_back(policy.limits[i].name, "unlimited");
  }
  std::vector<LiveOverride> entries;
  for (const auto& [limit, text] : numbers) {
    Result<policy::LimitValues> limit_values = config::read_live_override(*set_, policy.name, limit, text);
    if (!limit_values) {
      answer_(limit_values.error());
      return;
    }
    entries.push_back(
        {.policy = policy.name,
         .limit = limit,
         .subject = request.subject(*set_, resolver()),
         .numbers = text,
         .note = request.note,
         .until = request.length ? std::optional{system_now() + *request.length} : std::nullopt,
         .limit_values = std::make_shared<const policy::LimitValues>(*std::move(limit_values))});
  }
  put(entries);
}

void AdminService::remove_overrides(const AdminRequest& request) {
  if (request.id.has_value() == request.policy.has_value()) {
    answer_(Error{"bad_request", "give either 'id', or 'policy' with 'attributes'"});
    return;
  }
  std::vector<std::string> ids;
  if (request.id && is_word(request.id->substr(0, request.id->find('/')), "_-.") &&
      std::ranges::count(*request.id, '/') >= 2) {
    ids.push_back(*request.id);
  }
  for (const policy::Policy& policy : set_->policies) {
    for (const policy::Limit& limit : policy.limits) {
      if (request.policy == policy.name && request.limit.value_or(limit.name) == limit.name) {
        ids.push_back(LiveOverride{
            .policy = policy.name, .limit = limit.name, .subject = request.subject(*set_, resolver())}
                          .id());
      }
    }
  }
  remove(ids, {});
}

void AdminService::list_overrides(std::string_view target) {
  const auto parameter = [&](std::string_view name) {
    const identity::Values values = identity::in_query(target, name);
    return values.all.empty() ? std::string() : values.all.back();
  };
  const std::string policy = parameter("policy");
  const std::string after = parameter("after");
  const Instant now = system_now();
  std::vector<std::pair<std::string, policy::LiveTable::Entry>> found;
  for (const policy::LiveTable::Entry& entry : context_.policies().live->all()) {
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
