// The part of the resolver that follows the routes, from a request to its policies and its cost.

#include "base/text.hpp"
#include "policy/path.hpp"
#include "policy/resolver.hpp"

namespace penstock::policy {

void Resolver::add_request(std::string_view method, std::string_view target, std::string_view host) {
  const std::string_view authority = authority_of(target);
  host_ = authority.empty() ? host : authority;
  clean_host(host_);
  sent_path_ = path_of(target);
  clean_path(sent_path_, path_);
  path_with_parameters_.clear();
  if (sent_path_.find(';') != std::string_view::npos) {
    path_with_parameters_ = clean_path_with_parameters(sent_path_);
  }
  follow_routes(method);
  own_route_ = routes_.first;
}

void Resolver::treat_as_preflight() {
  is_preflight_ = true;
  if (set_->cors) {
    policies_ = set_->always;
    cost_ = 1;
    units_.clear();
    own_route_ = nullptr;
  }
}

Matches Resolver::routes_for(std::string_view method) {
  return set_->routes.match({.method = method,
                             .host = host_,
                             .sent_path = sent_path_,
                             .cleaned_path = path_,
                             .path_with_parameters = path_with_parameters_},
                            route_scratch_);
}

void Resolver::change_method(std::string_view method) {
  const std::optional<net::IpAddress> ip = attribute_values_.ip;
  start(*set_);
  attribute_values_.ip = ip;
  method_changed_ = true;
  follow_routes(method);
}

std::string Resolver::parameter(std::string_view name) const {
  std::string value(routes_.first != nullptr ? routes_.first->parameter(name, path_) : "");
  for (const Route* route : {routes_.first, routes_.second, routes_.third}) {
    if (route != nullptr && value.empty()) {
      value = route->parameter(name, path_with_parameters_);
    }
    if (route != nullptr && value.empty()) {
      append_percent_decoded(value, route->parameter(name, sent_path_));
    }
  }
  return value;
}

void Resolver::supply_parameters() {
  for (AttributeId id = builtin_attributes; id < set_->attributes.size(); ++id) {
    for (const Source& source : set_->attributes[id].sources) {
      if (source.kind == Source::Kind::param && !attribute_values_.has(id)) {
        set_attribute(id, parameter(source.name));
      }
    }
  }
}

// Of several routes, each unit gets the highest cost.
void Resolver::add_route(const Route& route) {
  for (const PolicyId id : route.policies) {
    add_policy(id);
  }
  cost_ = std::max(cost_, route.cost);
  for (const auto& [unit, amount] : route.units) {
    if (const auto known = std::ranges::find(units_, unit, &Units::value_type::first);
        known != units_.end()) {
      known->second = std::max(known->second, amount);
    } else {
      units_.emplace_back(unit, amount);
    }
  }
}

void Resolver::follow_routes(std::string_view method) {
  method_ = method;
  clean_value(method_attribute, set_->attributes[method_attribute], method_);
  routes_ = routes_for(method_);
  for (const PolicyId id : set_->always) {
    add_policy(id);
  }
  cost_ = routes_.first != nullptr ? 0 : 1;
  for (const Route* route : {routes_.first, routes_.second, routes_.third}) {
    if (route != nullptr) {
      add_route(*route);
    }
  }
  const auto supply = [&](AttributeId id, std::string_view value) {
    if (!attribute_values_.has(id)) {
      attribute_values_.values[id] = value;
    }
  };
  supply(method_attribute, method_);
  supply(host_attribute, host_);
  supply(path_attribute, path_);
  if (routes_.first != nullptr) {
    supply(route_attribute, routes_.first->match);
  }
}

}  // namespace penstock::policy
