#include "frontends/admin/caveats.hpp"

#include <fmt/format.h>

namespace penstock::server::admin {
namespace {

bool has_overrides_on(const policy::Limit& limit, policy::AttributeId id) {
  return std::ranges::any_of(limit.overrides.all(), [&](const policy::LimitValues& values) {
    return std::ranges::find(*values.when, id, &policy::Condition::attribute) != values.when->end();
  });
}

bool has_blocks_on(const policy::PolicySet& set, const policy::Policy& policy, policy::AttributeId id) {
  const std::string& name = set.attributes[id].name;
  const bool can_match = id < policy::builtin_attributes || std::ranges::count(policy.reads, id) > 0;
  return !policy.shadow && can_match &&
         (set.live->names_attribute(policy.name, "", name) ||
          set.live->names_attribute(policy::later_policies, "", name));
}

}  // namespace

Caveats::Caveats(const policy::PolicySet& set, const AdminRequest& request,
                 const policy::AttributeValues& values)
    : set_(set), request_(request), values_(values) {
  for (const GivenAttribute& given : request.attributes) {
    if (given.form == GivenAttribute::Form::literal && is_hash(given.value)) {
      note(fmt::format("the value of {} was taken literally; to look up a hash, give it in a subject",
                       given.name));
    }
  }
}

void Caveats::note(std::string text) {
  if (std::ranges::find(notes_, text) == notes_.end()) {
    notes_.push_back(std::move(text));
  }
}

std::string_view Caveats::untested_role(const policy::Limit& limit, policy::AttributeId id) const {
  const bool is_given = request_.gives(set_.attributes[id].name);
  if (std::ranges::count(limit.reads, id) == 0 || (is_given && !values_.is_hashed(id))) {
    return "";
  }
  if (id == limit.count_from) {
    return "takes its count from";
  }
  if (id == limit.anchor_from) {
    return "starts its periods at";
  }
  // A hash can be compared with an override's values, but not with its ranges of addresses.
  return (!is_given || id == policy::ip_attribute) && has_overrides_on(limit, id) ? "has overrides on" : "";
}

Untested Caveats::examine(const policy::Policy& policy, const policy::Limit& limit,
                          const policy::Resolver::Choice& choice) {
  const bool file_has_no_say =
      choice.live && choice.values == choice.live->limit_values.get() && !choice.overage;
  Untested untested;
  for (policy::AttributeId id = 0; id < set_.attributes.size(); ++id) {
    const std::string& name = set_.attributes[id].name;
    const bool is_given = request_.gives(name);
    const std::string_view lack = is_given ? "of which only the hash is known" : "which was not given";
    std::string_view role = file_has_no_say && id != limit.anchor_from ? "" : untested_role(limit, id);
    if (!is_given && std::ranges::count(limit.per, id) > 0) {
      role = "is shown for the address, but counts by";
    }
    if (role.empty() && !is_given && set_.live->names_attribute(policy.name, limit.name, name)) {
      role = "has live overrides on";
    }
    if (!role.empty()) {
      note(fmt::format("{}/{} {} {}, {}", policy.name, limit.name, role, name, lack));
      untested.numbers.push_back(name);
    }
    if (!is_given && has_blocks_on(set_, policy, id)) {
      note(
          fmt::format("an operator has blocks on {} under {}, and no {} was given", name, policy.name, name));
      untested.blocks.push_back(name);
    }
  }
  return untested;
}

void Caveats::examine_unreached(const policy::Policy& policy, const policy::Resolver& resolver) {
  for (const policy::Limit& limit : policy.limits) {
    std::string subject;
    const bool is_reached = !resolver.append_subject(subject, policy, limit).has_value();
    if (is_reached || request_.limit.value_or(limit.name) != limit.name) {
      continue;
    }
    std::vector<std::string_view> missing;
    for (const policy::AttributeId id : limit.per) {
      if (!values_.has(id)) {
        missing.emplace_back(set_.attributes[id].name);
      }
    }
    // A limit beside the given ones, in a policy that reads them, may be the one that refuses.
    const bool reads_given =
        std::ranges::any_of(policy.reads, [&](policy::AttributeId id) { return values_.has(id); });
    if (missing.size() < limit.per.size()) {
      note(fmt::format("{}/{} also needs {}", policy.name, limit.name, fmt::join(missing, " and ")));
      partly_given_.push_back(notes_.back());
    } else if (reads_given) {
      note(fmt::format("{}/{} needs {}", policy.name, limit.name, fmt::join(missing, " and ")));
    }
  }
}

bool Caveats::has_hashed_number(const policy::Limit& limit) const {
  return (limit.count_from && values_.is_hashed(*limit.count_from)) ||
         (limit.anchor_from && values_.is_hashed(*limit.anchor_from));
}

}  // namespace penstock::server::admin
