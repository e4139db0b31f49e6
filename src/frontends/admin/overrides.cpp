#include <algorithm>
#include <boost/json/array.hpp>

#include "base/text.hpp"
#include "frontends/admin/service.hpp"

namespace penstock::server::admin {
namespace {

using boost::json::array;
using boost::json::object;
using policy::LiveOverride;

constexpr Micros default_block_length = std::chrono::hours{24};

std::string describe(const LiveOverride& entry) {
  const std::string policy = entry.policy == policy::later_policies ? "later policies" : entry.policy;
  return entry.limit.empty() ? fmt::format("block of {} on {}", policy, quote(entry.subject))
                             : fmt::format("override of {}/{} for {} to {}", entry.policy, entry.limit,
                                           quote(entry.subject), quote(entry.numbers));
}

// A block's entry for later policies is left out of answers and the log while it adds nothing to the others.
bool adds_nothing(const LiveOverride& entry, const policy::PolicySet& set) {
  return entry.policy == policy::later_policies &&
         std::ranges::none_of(set.policies,
                              [&](const policy::Policy& policy) { return entry.covers(set, policy); });
}

// Lifting a block from one policy must also take that policy out of the subject's block of later policies.
// Returns that block as it then is, unless it leaves the policy out already or is itself among the `removed`.
std::optional<LiveOverride> without_policy_of(std::string_view id, const std::vector<std::string>& removed,
                                              const policy::PolicySet& set) {
  const std::string_view name = take_until(id, '/');
  const policy::LiveTable::Entry later = set.live->get(fmt::format("{}/{}", policy::later_policies, id));
  if (!later || later->leaves_out(name) || std::ranges::count(removed, later->id()) > 0) {
    return std::nullopt;
  }
  LiveOverride narrowed = *later;
  narrowed.numbers += fmt::format(",{}", name);
  return narrowed;
}

}  // namespace

// The lines are logged, and the reply is given, only once the store has taken the changes.
void AdminService::write(std::vector<store::Change> changes, const std::vector<std::string>& log_lines,
                         const object& reply) {
  context_.worker().write(std::move(changes), [this, log_lines, reply](const std::optional<Error>& error) {
    if (error) {
      answer_(*error);
      return;
    }
    for (const std::string& line : log_lines) {
      log_change(line);
    }
    answer_(reply);
  });
}

std::optional<Error> AdminService::put(const std::vector<LiveOverride>& entries) {
  std::vector<store::Change> changes;
  std::vector<std::string> log_lines;
  array lines;
  for (const LiveOverride& entry : entries) {
    if (set_->live->size() >= policy::max_live_overrides && !set_->live->get(entry.id())) {
      return Error{"too_many_overrides", "there are 1,000,000 live overrides; remove some"};
    }
    changes.push_back(entry.to_change());
    if (adds_nothing(entry, *set_)) {
      log_lines.back() += "; it also covers policies that are added later";
      continue;
    }
    const boost::json::value until = to_json(entry.until);
    log_lines.push_back(fmt::format("set the {}{}{}", describe(entry),
                                    until.is_null() ? "" : " until " + std::string(until.get_string()),
                                    entry.note.empty() ? "" : ": " + quote(entry.note)));
    lines.emplace_back(to_json(entry, *set_));
  }
  write(std::move(changes), log_lines, object{{"overrides", std::move(lines)}});
  return std::nullopt;
}

// Unknown ids are removed too, since another instance may have set one a moment ago.
void AdminService::remove(const std::vector<std::string>& ids, object reply) {
  std::vector<store::Change> changes;
  std::vector<std::string> log_lines;
  array& lines = reply["overrides"].emplace_array();
  for (const std::string& id : ids) {
    changes.push_back({.id = id});
    policy::LiveTable::Entry entry = set_->live->get(id);
    if (const std::optional<LiveOverride> narrowed = without_policy_of(id, ids, *set_)) {
      changes.push_back(narrowed->to_change());
      LiveOverride lifted = *narrowed;
      lifted.policy = id.substr(0, id.find('/'));
      entry = entry ? entry : std::make_shared<const LiveOverride>(lifted);
    }
    if (entry && entry->stands_at(system_now()) && (lines.empty() || !adds_nothing(*entry, *set_))) {
      log_lines.push_back("removed the " + describe(*entry));
      lines.emplace_back(to_json(*entry, *set_));
    }
  }
  write(std::move(changes), log_lines, reply);
}

std::optional<Error> AdminService::block(const AdminRequest& request) {
  if (request.attributes.empty() && !request.policy) {
    return Error{"bad_request", "this would block everybody from everything; give attributes, or a policy"};
  }
  std::vector<LiveOverride> entries;
  for (const policy::Policy& policy : set_->policies) {
    if (!policy.shadow && request.applies_to(*set_, policy)) {
      entries.push_back({.policy = policy.name,
                         .subject = request.subject,
                         .note = request.note,
                         .until = system_now() + request.length.value_or(default_block_length)});
    }
  }
  if (entries.empty()) {
    return Error{"bad_attribute",
                 "no enforced policy here reads all these attributes, so no request could match; use fewer"};
  }
  // Release 0.1.0 enforces only the entries above, and ignores this one.
  if (!request.policy) {
    LiveOverride later = entries.front();
    later.policy = policy::later_policies;
    for (const LiveOverride& entry : entries) {
      later.numbers += (later.numbers.empty() ? "" : ",") + entry.policy;
    }
    entries.push_back(std::move(later));
  }
  return put(entries);
}

std::optional<Error> AdminService::set_overrides(const AdminRequest& request) {
  if (!request.policy || (request.numbers.empty() && !request.unlimited)) {
    return Error{"bad_request", "an override needs 'policy' and 'limits'; give both"};
  }
  const policy::Policy& policy = set_->policies[set_->policy_ids.at(*request.policy)];
  if (!request.applies_to(*set_, policy)) {
    return make_error("bad_attribute",
                      "policy {} does not read all these attributes, so no request could match; "
                      "use those of its per or its overrides",
                      quote(policy.name));
  }
  std::vector<std::pair<std::string, std::string>> numbers = request.numbers;
  for (std::size_t i = 0; request.unlimited && i < policy.limits.size(); ++i) {
    numbers.emplace_back(policy.limits[i].name, "unlimited");
  }
  std::vector<LiveOverride> entries;
  for (const auto& [limit, text] : numbers) {
    ASSIGN_OR_RETURN(policy::LimitValues limit_values,
                     config::read_live_override(*set_, policy.name, limit, text));
    entries.push_back({.policy = policy.name,
                       .limit = limit,
                       .subject = request.subject,
                       .numbers = text,
                       .note = request.note,
                       .until = request.length ? std::optional{system_now() + *request.length} : std::nullopt,
                       .limit_values = std::make_shared<const policy::LimitValues>(std::move(limit_values))});
  }
  return put(entries);
}

std::optional<Error> AdminService::remove_overrides(const AdminRequest& request) {
  if (request.id.has_value() == request.policy.has_value()) {
    return Error{"bad_request", "give either 'id', or 'policy' with 'attributes'"};
  }
  std::vector<std::string> ids;
  if (request.id && is_word(request.id->substr(0, request.id->find('/')), "_-.*") &&
      std::ranges::count(*request.id, '/') >= 2) {
    ids.push_back(*request.id);
  }
  for (const policy::Policy& policy : set_->policies) {
    for (const policy::Limit& limit : policy.limits) {
      if (request.policy == policy.name && request.limit.value_or(limit.name) == limit.name) {
        ids.push_back(
            LiveOverride{.policy = policy.name, .limit = limit.name, .subject = request.subject}.id());
      }
    }
  }
  remove(ids, {});
  return std::nullopt;
}

}  // namespace penstock::server::admin
