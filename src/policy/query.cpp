#include "policy/query.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "policy/path.hpp"
#include "policy/ticket.hpp"

namespace penstock::policy {
namespace {

Error missing(const PolicySet& set, const Policy& policy, const Limit& limit, AttributeId id) {
  const std::string_view or_else =
      policy.fallback_to_ip ? ", or 'ip' to fall back on" : ", or give the policy fallback: ip";
  return {"missing_attribute",
          fmt::format("limit '{}' of policy '{}' counts by '{}', which this request lacks; send it{}",
                      limit.name, policy.name, set.attributes[id].name, id == ip_attribute ? "" : or_else)};
}

// A bill's keys are distinct. A limit's other window keeps its own key, but shares the first one's block.
void drop_repeats(store::Bill& bill, std::size_t earlier, std::size_t first) {
  for (std::size_t i = first; i < bill.charges.size(); ++i) {
    for (store::Charge& charge : std::span(bill.charges).first(earlier)) {
      if (bill.key(charge) == bill.key(bill.charges[i])) {
        charge.from_other_route = bill.charges[i].from_other_route;
        charge.barred_for = std::max(charge.barred_for, bill.charges[i].barred_for);
        bill.charges.resize(i);
        return;
      }
    }
  }
}

Error bad_cost(std::int64_t cost) {
  return {"bad_cost", fmt::format("cost is {}; use a whole number from 1 to 10^12", cost)};
}

std::optional<Error> check_form(const Check& check) {
  if (check.request && !check.policies.empty()) {
    return Error{"bad_request", "both 'policies' and 'request' are given; give one of them"};
  }
  if (check.request && (check.request->method.empty() || check.request->path.empty())) {
    return Error{"bad_request", "'request' lacks its method or its path; give both"};
  }
  if (check.max_delay && *check.max_delay < Micros::zero()) {
    return Error{"bad_request", "the longest delay is negative; use 0 or more"};
  }
  if (check.hold && (*check.hold < std::chrono::milliseconds{1} || *check.hold > algorithms::max_window)) {
    return Error{"bad_request", "the hold is out of range; use from 1ms to 366d"};
  }
  if (check.cost && (*check.cost < 1 || *check.cost > algorithms::max_count)) {
    return bad_cost(*check.cost);
  }
  return std::nullopt;
}

}  // namespace

void Query::start(const PolicySet& set) {
  set_ = &set;
  policies_.clear();
  facts_.reset(set.attributes.size());
  cost_ = 1;
  routes_ = {};
  method_changed_ = false;
}

void Query::add_policy(PolicyId id) {
  if (std::ranges::find(policies_, id) == policies_.end()) {
    policies_.push_back(id);
  }
}

void Query::add_request(std::string_view method, std::string_view target, std::string_view host) {
  const std::string_view authority = authority_of(target);
  host_ = authority.empty() ? host : authority;
  clean_host(host_);
  sent_path_ = path_of(target);
  clean_path(sent_path_, path_);
  follow_routes(method);
  own_route_ = routes_.first;
}

Matches Query::routes_for(std::string_view method) const {
  return set_->routes.match(
      {.method = method, .host = host_, .sent_path = sent_path_, .cleaned_path = path_});
}

void Query::change_method(std::string_view method) {
  const std::optional<net::IpAddress> ip = facts_.ip;
  start(*set_);
  facts_.ip = ip;
  method_changed_ = true;
  follow_routes(method);
}

std::string Query::parameter(std::string_view name) const {
  std::string value(routes_.first != nullptr ? routes_.first->parameter(name, path_) : "");
  for (const Route* route : {routes_.first, routes_.second}) {
    if (route != nullptr && value.empty()) {
      append_percent_decoded(value, route->parameter(name, sent_path_));
    }
  }
  return value;
}

void Query::supply_parameters() {
  for (AttributeId id = builtin_attributes; id < set_->attributes.size(); ++id) {
    for (const Source& source : set_->attributes[id].sources) {
      if (source.kind == Source::Kind::param && !facts_.has(id)) {
        set_attribute(id, parameter(source.name));
      }
    }
  }
}

void Query::follow_routes(std::string_view method) {
  method_ = method;
  clean_value(method_attribute, set_->attributes[method_attribute], method_);
  routes_ = routes_for(method_);
  for (const PolicyId id : set_->always) {
    add_policy(id);
  }
  for (const Route* route : {routes_.first, routes_.second}) {
    if (route != nullptr) {
      for (const PolicyId id : route->policies) {
        add_policy(id);
      }
      cost_ = std::max(cost_, route->cost);
    }
  }
  const auto supply = [&](AttributeId id, std::string_view value) {
    if (!facts_.has(id)) {
      facts_.values[id] = value;
    }
  };
  supply(method_attribute, method_);
  supply(host_attribute, host_);
  supply(path_attribute, path_);
  if (routes_.first != nullptr) {
    supply(route_attribute, routes_.first->match);
  }
}

void Query::set_attribute(AttributeId id, std::string_view value) {
  facts_.values[id] = value;
  clean_value(id, set_->attributes[id], facts_.values[id]);
}

std::optional<Error> Query::set_named(std::string_view name, std::string_view value) {
  const auto found = set_->attribute_ids.find(name);
  if (found == set_->attribute_ids.end() || value.empty()) {
    return std::nullopt;
  }
  if (facts_.has(found->second)) {
    return Error{"bad_attribute", fmt::format("attribute {} is given twice; give it once", quote(name))};
  }
  if (found->second != ip_attribute) {
    set_attribute(found->second, value);
    return std::nullopt;
  }
  facts_.ip = net::IpAddress::parse(value);
  if (!facts_.ip) {
    return Error{"bad_attribute",
                 fmt::format("attribute 'ip' is {}; give one IPv4 or IPv6 address", quote(value))};
  }
  return std::nullopt;
}

std::optional<AttributeId> Query::append_subject(std::string& out, const Policy& policy,
                                                 const Limit& limit) const {
  if (limit.per.empty()) {
    out += "global";
    return std::nullopt;
  }
  bool has_ip = false;
  for (const AttributeId id : limit.per) {
    if (id != ip_attribute && facts_.has(id)) {
      set_->append_subject_part(out, id, facts_);
    } else if (!facts_.ip || (id != ip_attribute && !policy.fallback_to_ip)) {
      return id;
    } else if (std::exchange(has_ip, true)) {
      continue;
    } else {
      set_->append_subject_part(out, ip_attribute, facts_);
    }
    out += ',';
  }
  out.pop_back();
  return std::nullopt;
}

Query::Choice Query::choose(const Policy& policy, const Limit& limit, Instant now) const {
  if (const LiveTable::Entry live =
          set_->live->size() > 0 ? set_->live->find(*set_, policy.name, limit.name, facts_, now, limit.per)
                                 : nullptr) {
    return {.tier = live->tier.get(), .live = live};
  }
  const Tier* const tier = limit.overrides.find(facts_);
  return {.tier = tier != nullptr ? tier : &limit.base, .live = nullptr};
}

// The first `earlier` charges are from other readings of the request.
std::optional<Error> Query::add_policy_to(store::Bill& bill, PolicyId id, Terms like, std::size_t earlier) {
  const Policy& policy = set_->policies[id];
  const auto lists_it = [&](const std::vector<PolicyId>& ids) {
    return std::ranges::find(ids, id) != ids.end();
  };
  const bool from_always = routes_.first != nullptr && lists_it(set_->always);
  const bool from_other_route =
      !from_always && (method_changed_ || (routes_.second != nullptr && lists_it(routes_.second->policies)));
  const Instant now = set_->live->size() > 0 ? system_now() : Instant{};
  const LiveTable::Entry bar =
      now > Instant{} && !policy.shadow ? set_->live->find(*set_, policy.name, {}, facts_, now) : nullptr;
  for (const Limit& limit : policy.limits) {
    const Choice choice = choose(policy, limit, now);
    if (!choice.tier->rule && !bar) {
      continue;
    }
    subject_.clear();
    if (const std::optional<AttributeId> absent = append_subject(subject_, policy, limit)) {
      if (!policy.shadow && !bar) {
        return missing(*set_, policy, limit, *absent);
      }
      if (!bar) {
        continue;
      }
      subject_ = bar->subject;  // Leaving an attribute out must not turn a block into an error, on which
                                // callers fail open.
    }
    const std::size_t first = bill.charges.size();
    add_limit(bill, policy, limit, choice.tier->rule ? *choice.tier : limit.base, subject_, like.cost);
    for (store::Charge& charge : std::span(bill.charges).subspan(first)) {
      charge.group = policy.shadow ? like.group : 0;
      charge.from_always = from_always;
      charge.from_other_route = from_other_route;
    }
    if (bar) {
      bill.charges[first].barred_for = bar->until.value_or(now) - now;
      bill.dry_run = true;  // It is refused, so the store is only asked how its limits stand.
    }
    drop_repeats(bill, earlier, first);
    if (bill.charges.size() > store::max_charges) {
      return Error{
          "too_many_limits",
          fmt::format("more than {} limits apply to this request; name fewer policies", store::max_charges)};
    }
  }
  return std::nullopt;
}

std::optional<Error> Query::add_to(store::Bill& bill) {
  const std::size_t earlier = bill.charges.size();
  Terms like{.cost = cost_, .group = 1};
  for (store::Charge& charge : bill.charges) {
    like.cost = charge.fixed_cost ? like.cost : charge.cost = std::max(like.cost, charge.cost);
  }
  for (const PolicyId id : policies_) {
    like.group = 1;
    for (const store::Charge& charge :
         set_->policies[id].shadow ? bill.charges : std::span<store::Charge>()) {
      like.group = std::max(like.group, static_cast<std::uint8_t>(charge.group + 1));
    }
    if (std::optional<Error> error = add_policy_to(bill, id, like, earlier)) {
      return error;
    }
  }
  return std::nullopt;
}

std::optional<Error> Query::resolve(const PolicySet& set, const Check& check, store::Bill& bill) {
  start(set);
  if (std::optional<Error> error = check_form(check)) {
    return error;
  }
  for (const std::string& name : check.policies) {
    const Result<PolicyId> id = set.find_policy(name);
    if (!id) {
      return id.error();
    }
    add_policy(*id);
  }
  for (const auto& [name, value] : check.attributes) {
    if (std::optional<Error> error = set_named(name, value)) {
      return error;
    }
  }
  if (check.request) {
    add_request(check.request->method, check.request->path, check.request->host);
    supply_parameters();
  }
  cost_ = check.cost.value_or(cost_);
  bill.clear();
  const std::optional<Error> error = add_to(bill);
  bill.dry_run = bill.dry_run || check.dry_run;
  bill.only_asks = check.dry_run;
  bill.max_delay = check.max_delay;
  return error ? error : set_hold(bill, check.hold);
}

std::optional<Error> Query::resolve(const PolicySet& set, std::string_view policy,
                                    std::span<const penstock::Attribute> attributes, std::int64_t cost,
                                    store::Bill& bill) {
  start(set);
  const Result<PolicyId> id = set.find_policy(policy);
  if (!id || cost < 1 || cost > algorithms::max_count) {
    return id ? bad_cost(cost) : id.error();
  }
  policies_.push_back(*id);
  for (const auto& [name, value] : attributes) {
    if (std::optional<Error> error = set_named(name, value)) {
      return error;
    }
  }
  cost_ = cost;
  bill.clear();
  if (std::optional<Error> error = add_to(bill)) {
    return error;
  }
  return set_hold(bill, std::nullopt);
}

}  // namespace penstock::policy
