#include "policy/query.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "policy/path.hpp"

namespace penstock::policy {
namespace {

Error missing(const PolicySet& set, const Policy& policy, const Limit& limit, AttributeId id) {
  return {
      "missing_attribute",
      fmt::format("limit '{}' of policy '{}' counts by '{}', which this request lacks; send it{}", limit.name,
                  policy.name, set.attributes[id].name,
                  id == ip_attribute || policy.fallback_to_ip ? "" : ", or give the policy fallback: ip")};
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
  if (check.cost && (*check.cost < 1 || *check.cost > algorithms::max_count)) {
    return Error{"bad_cost", fmt::format("cost is {}; use a whole number from 1 to 10^12", *check.cost)};
  }
  return std::nullopt;
}

}  // namespace

void Query::start(const PolicySet& set) {
  set_ = &set;
  policies_.clear();
  facts_.reset(set.attributes.size());
  cost_ = 1;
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
}

Matches Query::routes_for(std::string_view method) const {
  return set_->routes.match(
      {.method = method, .host = host_, .sent_path = sent_path_, .cleaned_path = path_});
}

void Query::change_method(std::string_view method) {
  const std::optional<net::IpAddress> ip = facts_.ip;
  start(*set_);
  facts_.ip = ip;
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
      append_subject_part(out, set_->attributes[id], facts_.values[id], set_->fingerprinter);
    } else if (!facts_.ip || (id != ip_attribute && !policy.fallback_to_ip)) {
      return id;
    } else if (std::exchange(has_ip, true)) {
      continue;
    } else if (set_->attributes[ip_attribute].secret) {
      std::string address;
      facts_.ip->append_to(address, set_->client_ip.ipv6_prefix);
      append_subject_part(out, set_->attributes[ip_attribute], address, set_->fingerprinter);
    } else {
      out += "ip=";
      facts_.ip->append_to(out, set_->client_ip.ipv6_prefix);
    }
    out += ',';
  }
  out.pop_back();
  return std::nullopt;
}

std::optional<Error> Query::add_to(store::Bill& bill) const {
  const std::size_t earlier = bill.charges.size();
  std::uint8_t shadows = 0;
  std::int64_t cost = cost_;
  for (store::Charge& charge : bill.charges) {
    shadows = std::max(shadows, charge.group);
    cost = charge.cost = std::max(cost, charge.cost);
  }
  for (const PolicyId id : policies_) {
    const Policy& policy = set_->policies[id];
    const std::size_t before = bill.charges.size();
    for (const Limit& limit : policy.limits) {
      const Tier& tier = limit.tier_for(facts_);
      if (!tier.rule) {
        continue;
      }
      const std::size_t start = bill.text.size();
      bill.text += policy.name;
      bill.text += ":{";
      if (const std::optional<AttributeId> absent = append_subject(bill.text, policy, limit)) {
        if (!policy.shadow) {
          return missing(*set_, policy, limit, *absent);
        }
        bill.text.resize(start);
        continue;
      }
      bill.text += tier.key_suffix;
      const std::string_view key = std::string_view(bill.text).substr(start);
      if (std::ranges::any_of(std::span(bill.charges).first(earlier),
                              [&](const store::Charge& charge) { return bill.key(charge) == key; })) {
        bill.text.resize(start);
        continue;
      }
      if (bill.charges.size() == store::max_charges) {
        return Error{"too_many_limits",
                     fmt::format("more than {} limits apply to this request; name fewer policies",
                                 store::max_charges)};
      }
      store::Charge& charge = bill.charges.emplace_back();
      charge.key_offset = static_cast<std::uint32_t>(start);
      charge.key_size = static_cast<std::uint32_t>(bill.text.size() - start);
      charge.policy = policy.name;
      charge.name = limit.name;
      charge.rule = *tier.rule;
      charge.cost = cost;
      charge.group = policy.shadow ? static_cast<std::uint8_t>(shadows + 1) : 0;
      charge.on_store_error = policy.shadow && policy.on_store_error == store::FailureMode::deny
                                  ? store::FailureMode::allow
                                  : policy.on_store_error;
    }
    if (policy.shadow && bill.charges.size() > before) {
      ++shadows;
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
  std::optional<Error> error = add_to(bill);
  bill.dry_run = check.dry_run;
  bill.max_delay = check.max_delay;
  return error;
}

}  // namespace penstock::policy
