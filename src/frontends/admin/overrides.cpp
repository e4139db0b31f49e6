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

constexpr Micros default_block_length = std::chrono::hours{24};
constexpr std::size_t page_size = 1000;

std::string describe(const LiveOverride& entry) {
  return entry.limit.empty() ? fmt::format("block of {} on {}", entry.policy, quote(entry.subject))
                             : fmt::format("override of {}/{} for {} to {}", entry.policy, entry.limit,
                                           quote(entry.subject), quote(entry.numbers));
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
    const boost::json::value until = to_json(entry.until);
    log_lines.push_back(fmt::format("set the {}{}{}", describe(entry),
                                    until.is_null() ? "" : " until " + std::string(until.get_string()),
                                    entry.note.empty() ? "" : ": " + quote(entry.note)));
    lines.emplace_back(to_json(entry));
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
    if (const policy::LiveTable::Entry entry = set_->live->get(id); entry && entry->stands_at(system_now())) {
      log_lines.push_back("removed the " + describe(*entry));
      lines.emplace_back(to_json(*entry));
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
  if (request.id && is_word(request.id->substr(0, request.id->find('/')), "_-.") &&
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
