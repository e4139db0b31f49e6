#include "policy/resolver.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "policy/anchor.hpp"
#include "policy/ticket.hpp"

namespace penstock::policy {
namespace {

bool contains(const std::vector<PolicyId>& ids, PolicyId id) {
  return std::ranges::find(ids, id) != ids.end();
}

// Merges the limits for a further method, from `first_new` on, into the earlier ones, so keys stay distinct.
void merge_limits(store::LimitList& limits, std::size_t first_new, MethodSource source,
                  const Resolver& route) {
  for (std::size_t i = first_new; i < limits.size();) {
    store::LimitRequest& added = limits[i];
    store::LimitRequest* same = nullptr;
    for (store::LimitRequest& earlier : std::span(limits).first(first_new)) {
      same = earlier.key == added.key ? &earlier : same;
      // A limit's other window has a counter of its own, but shares the first one's block.
      if (earlier.key.limit_prefix() == added.key.limit_prefix()) {
        added.block.reset();
      }
    }
    if (same == nullptr) {
      ++i;
      continue;
    }
    same->cost_source.from_other_route = added.cost_source.from_other_route;
    same->take_longer_block(added);
    if (!added.cost_source.from_always) {
      same->set_amount(std::max(same->amount(), added.amount()));
    }
    limits.erase(i);
  }
  if (source != MethodSource::named) {
    return;
  }
  for (store::LimitRequest& limit : limits) {
    std::int64_t highest = route.cost_in(limit.unit);
    for (const store::LimitRequest& other : limits) {
      highest = other.cost_source.is_fixed || other.unit != limit.unit ? highest
                                                                       : std::max(highest, other.amount());
    }
    if (!limit.cost_source.is_fixed) {
      limit.set_amount(highest);
    }
  }
}

std::uint8_t next_shadow_group(const store::LimitList& limits) {
  const auto* const last = std::ranges::max_element(limits, {}, &store::LimitTerms::shadow_group);
  return limits.empty() ? 1 : static_cast<std::uint8_t>(last->shadow_group + 1);
}

std::optional<Error> check_cost(std::int64_t cost) {
  if (cost < 1 || cost > algorithms::max_count) {
    return make_error("bad_cost", "cost is {}; use a whole number from 1 to 10^12", cost);
  }
  return std::nullopt;
}

std::optional<Error> validate(const Check& check) {
  if (check.request && !check.policies.empty()) {
    return Error{"bad_request", "both 'policies' and 'request' are given; give one of them"};
  }
  if (check.request && (check.request->method.empty() || check.request->path.empty())) {
    return Error{"bad_request", "'request' lacks its method or its path; give both"};
  }
  if (check.force && (check.hold || check.dry_run)) {
    return make_error(
        "bad_request",
        "'force' charges for use that has happened, and so cannot go with '{}'; give one of them",
        check.hold ? "hold" : "dry_run");
  }
  if (check.max_delay && *check.max_delay < Micros::zero()) {
    return Error{"bad_request", "the longest delay is negative; use 0 or more"};
  }
  if (check.hold && (*check.hold < std::chrono::milliseconds{1} || *check.hold > algorithms::max_window)) {
    return Error{"bad_request", "the hold is out of range; use from 1ms to 366d"};
  }
  if (check.cost && find_amount(check.units, default_unit)) {
    return Error{"bad_cost", "the cost in requests is given twice; give it once"};
  }
  return check_cost(check.cost.value_or(1));
}

}  // namespace

void Resolver::start(const PolicySet& set) {
  set_ = &set;
  policies_.clear();
  attribute_values_.reset(set.attributes.size());
  cost_ = 1;
  units_.clear();
  routes_ = {};
  method_changed_ = false;
  is_preflight_ = false;
  may_skip_ = true;
}

void Resolver::add_policy(PolicyId id) {
  if (!contains(policies_, id)) {
    policies_.push_back(id);
  }
}

void Resolver::set_attribute(AttributeId id, std::string_view value) {
  attribute_values_.values[id] = value;
  clean_value(id, set_->attributes[id], attribute_values_.values[id]);
}

void Resolver::set_list(AttributeId id, std::span<const std::string> items) {
  for (std::string item : items) {
    clean_value(id, set_->attributes[id], item);
    if (!item.empty()) {
      attribute_values_.list_items.emplace_back(id, std::move(item));
    }
  }
}

void Resolver::set_hashed(AttributeId id, std::string_view hash) {
  if (id == ip_attribute) {
    attribute_values_.ip = net::IpAddress();
  }
  attribute_values_.values[id] = hash;
  attribute_values_.hashed.push_back(id);
}

std::optional<Error> Resolver::set_named(std::string_view name, std::string_view value) {
  const auto found = set_->attribute_ids.find(name);
  if (found == set_->attribute_ids.end() || value.empty()) {
    return std::nullopt;
  }
  if (attribute_values_.has(found->second)) {
    return make_error("bad_attribute", "attribute {} is given twice; give it once", quote(name));
  }
  if (found->second != ip_attribute) {
    set_attribute(found->second, value);
    return std::nullopt;
  }
  attribute_values_.ip = net::IpAddress::parse(value);
  if (!attribute_values_.ip) {
    return make_error("bad_attribute", "attribute 'ip' is {}; give one IPv4 or IPv6 address", quote(value));
  }
  return std::nullopt;
}

std::optional<AttributeId> Resolver::append_subject(std::string& out, const Policy& policy,
                                                    const Limit& limit) const {
  if (limit.per.empty()) {
    out += "global";
    return std::nullopt;
  }
  const bool falls_back_to_ip =
      policy.fallback == Fallback::ip || (policy.fallback == Fallback::skip && !may_skip_);
  bool has_ip = false;
  for (const AttributeId id : limit.per) {
    if (id != ip_attribute && attribute_values_.has(id)) {
      set_->append_subject_part(out, id, attribute_values_);
    } else if (!attribute_values_.ip || (id != ip_attribute && !falls_back_to_ip)) {
      return id;
    } else if (std::exchange(has_ip, true)) {
      continue;
    } else {
      set_->append_subject_part(out, ip_attribute, attribute_values_);
    }
    out += ',';
  }
  out.pop_back();
  return std::nullopt;
}

Resolver::Choice Resolver::choose_from_file(const Limit& limit) const {
  const LimitValues* const overridden = limit.overrides.find(attribute_values_);
  if (!limit.count_from || !attribute_values_.has(*limit.count_from)) {
    return {.values = overridden != nullptr ? overridden : &limit.base};
  }
  // The attribute beats the override's count, and says nothing of its overage.
  Choice choice{.values = &limit.base, .takes_count = true};
  if (overridden != nullptr && overridden->rule && of(*overridden->rule).has_periods) {
    choice.overage = overage_of(*overridden->rule);
  }
  return choice;
}

Resolver::Choice Resolver::choose(const Policy& policy, const Limit& limit, Instant now) {
  const LiveTable::Entry live =
      set_->live->size() > 0
          ? set_->live->find(*set_, policy.name, limit.name, attribute_values_, now, live_id_, limit.per)
          : nullptr;
  if (!live) {
    return choose_from_file(limit);
  }
  const LimitValues& own = *live->limit_values;
  if (!own.rule || !of(*own.rule).has_periods || own.gives_rate == own.gives_overage) {
    return {.values = &own, .live = live};
  }
  // The operator has changed a quota's count or its overage, and the subject's plan supplies the other.
  const Choice plan = choose_from_file(limit);
  if (own.gives_overage) {
    return {.values = plan.values,
            .live = live,
            .takes_count = plan.takes_count,
            .overage = overage_of(*own.rule)};
  }
  return {.values = &own,
          .live = live,
          .overage = plan.overage.value_or(overage_of(plan.values->rule.value_or(*own.rule)))};
}

std::optional<Error> Resolver::complete_rule(const Limit& limit, const Choice& choice,
                                             algorithms::Rule& rule) const {
  if (choice.overage) {
    set_overage(rule, *choice.overage);
  }
  RETURN_IF_ERROR(choice.takes_count ? take_count(limit, rule) : std::nullopt);
  return limit.anchor_from ? take_anchor(limit, rule) : std::nullopt;
}

// As in an override, a burst follows the new count, and a queue keeps its length.
std::optional<Error> Resolver::take_count(const Limit& limit, algorithms::Rule& rule) const {
  const AttributeId id = limit.count_from.value_or(0);
  const bool has_queue = of(rule).capacity_key == algorithms::CapacityKey::queue;
  const std::int64_t least =
      has_queue ? algorithms::divide_up(algorithms::Wide{rule.capacity} * rule.window.count(),
                                        algorithms::max_drain_time.count())
                : 0;
  const std::optional<std::int64_t> count = parse_digits(attribute_values_.values[id]);
  if (!count || *count < least || *count > algorithms::max_count) {
    const Attribute& attribute = set_->attributes[id];
    return make_error(
        "bad_attribute",
        "attribute '{}' is {}, and is the count of limit '{}'; use a whole number from {} to 10^12",
        attribute.name, attribute.secret ? "out of range" : quote(attribute_values_.values[id]), limit.name,
        least);
  }
  const std::int64_t overage = overage_of(rule);
  rule.count = *count;
  if (!has_queue) {
    set_overage(rule, overage);
  }
  return std::nullopt;
}

std::optional<Error> Resolver::take_anchor(const Limit& limit, algorithms::Rule& rule) const {
  if (!limit.anchor_from || !attribute_values_.has(*limit.anchor_from)) {
    return std::nullopt;
  }
  const std::string& value = attribute_values_.values[*limit.anchor_from];
  if (set_anchor(rule, value)) {
    return std::nullopt;
  }
  const Attribute& attribute = set_->attributes[*limit.anchor_from];
  return make_error(
      "bad_attribute",
      "attribute '{}' is {}, and is the anchor of limit '{}'; use a time with its offset like "
      "2026-01-31T09:30:00Z, a date like 2026-01-31, or Unix seconds of 9 or 10 digits, up to 2199",
      attribute.name, attribute.secret ? "no time" : quote(value), limit.name);
}

LiveTable::Entry Resolver::find_block(const Policy& policy, Instant now) {
  return set_->live->find_block(*set_, policy, attribute_values_, now, live_id_);
}

bool Resolver::needs_pending_attribute(const Policy& policy, const Limit& limit) const {
  return std::ranges::any_of(attribute_values_.pending, [&](AttributeId id) {
    return std::ranges::find(limit.reads, id) != limit.reads.end() ||
           set_->live->names_attribute(policy.name, limit.name, set_->attributes[id].name);
  });
}

std::optional<Error> Resolver::on_missing(const Policy& policy, const Limit& limit, AttributeId id,
                                          store::Charge& charge) {
  if (policy.shadow || is_preflight_) {
    return std::nullopt;
  }
  if (policy.fallback == Fallback::skip) {
    charge.skipped_policy = policy.name;
    return std::nullopt;
  }
  missing_attribute_id_ = id;
  missing_attribute_ = fmt::format("limit '{}' of policy '{}' counts by '{}', which this request lacks",
                                   limit.name, policy.name, set_->attributes[id].name);
  const std::string_view or_else = policy.fallback == Fallback::ip
                                       ? ", or 'ip' to fall back on"
                                       : ", or give the policy fallback: ip, or fallback: skip";
  return make_error("missing_attribute", "{}; send it{}", missing_attribute_,
                    id == ip_attribute ? "" : or_else);
}

std::optional<Error> Resolver::append_policy(store::Transaction& transaction, PolicyId id) {
  const Policy& policy = set_->policies[id];
  const std::uint8_t shadow_group = policy.shadow ? next_shadow_group(transaction.limits) : 0;
  const bool from_always = routes_.first != nullptr && contains(set_->always, id);
  const auto brings_it = [&](const Route* route) {
    return route != nullptr && contains(route->policies, id);
  };
  const bool from_other_route =
      !from_always && (method_changed_ || brings_it(routes_.second) || brings_it(routes_.third));
  const Instant now = set_->live->size() > 0 ? system_now() : Instant{};
  const LiveTable::Entry block = now > Instant{} && !policy.shadow ? find_block(policy, now) : nullptr;
  const std::size_t first_added = transaction.limits.size();
  in_subjects_.clear();
  for (const Limit& limit : policy.limits) {
    const Choice choice = choose(policy, limit, now);
    if (!block && (!choice.values->rule || needs_pending_attribute(policy, limit))) {
      continue;
    }
    subject_.clear();
    if (const std::optional<AttributeId> absent = append_subject(subject_, policy, limit)) {
      if (!block) {
        RETURN_IF_ERROR(on_missing(policy, limit, *absent, transaction.charge()));
        continue;
      }
      // Leaving an attribute out must not turn a block into an error, on which callers fail open.
      subject_ = block->subject;
    } else if (keeps_provenance_) {
      in_subjects_.insert(in_subjects_.end(), limit.per.begin(), limit.per.end());
    }
    store::LimitRequest& request =
        add_limit(transaction, policy, limit, choice.values->rule ? *choice.values : limit.base, subject_,
                  cost_in(limit.unit));
    request.shadow_group = shadow_group;
    request.cost_source.from_always = from_always;
    request.cost_source.from_other_route = from_other_route;
    request.operator_block = block ? block->until.value_or(now) - now : Micros::zero();
    if (keeps_provenance_) {
      describe_choice(choice, block, request.provenance);
    }
    std::optional<Error> error = complete_rule(limit, choice, request.rule);
    // Like a missing attribute, a bad count or anchor is no error under a shadow policy or an operator's
    // block.
    if (error && !policy.shadow && !block) {
      return error;
    }
  }
  if (keeps_provenance_) {
    describe_attributes(policy, std::span(transaction.limits).subspan(first_added));
  }
  return std::nullopt;
}

std::optional<Error> Resolver::add_to(store::Transaction& transaction, MethodSource source) {
  store::LimitList& limits = transaction.limits;
  const std::size_t earlier = limits.size();
  const auto too_many = [] {
    return make_error("too_many_limits", "more than {} limits apply to this request; name fewer policies",
                      store::max_keys);
  };
  missing_attribute_.clear();
  for (const PolicyId id : policies_) {
    const std::optional<Error> error = append_policy(transaction, id);
    if (error || limits.size() - earlier > store::max_keys) {
      limits.truncate(earlier);
      return error ? error : too_many();
    }
  }
  if (earlier > 0) {
    merge_limits(limits, earlier, source, *this);
  }
  // A check under an operator's block is refused, so its limits are only read, unless it is forced.
  for (const store::LimitRequest& limit : limits) {
    transaction.charge().dry_run |= limit.operator_block > Micros::zero() && !transaction.charge().force;
  }
  return transaction.key_count() > store::max_keys ? std::optional{too_many()} : std::nullopt;
}

std::optional<Error> Resolver::resolve(const PolicySet& set, const Check& check,
                                       store::Transaction& transaction) {
  start(set);
  RETURN_IF_ERROR(validate(check));
  for (const std::string& name : check.policies) {
    ASSIGN_OR_RETURN(const PolicyId id, set.find_policy(name));
    add_policy(id);
  }
  for (const auto& [name, value] : check.attributes) {
    RETURN_IF_ERROR(set_named(name, value));
  }
  if (check.request) {
    add_request(check.request->method, check.request->path, check.request->host);
    supply_parameters();
  }
  if (check.cost || !check.units.empty()) {
    cost_ = check.cost.value_or(find_amount(check.units, default_unit).value_or(1));
    units_ = check.units;
  }
  transaction.charge() = {.dry_run = check.dry_run,
                          .max_delay = check.force ? std::nullopt : check.max_delay,
                          .force = check.force};
  return add_to(transaction);
}

std::optional<Error> Resolver::resolve(const PolicySet& set, std::string_view policy,
                                       std::span<const penstock::Attribute> attributes, std::int64_t cost,
                                       store::Transaction& transaction) {
  start(set);
  ASSIGN_OR_RETURN(const PolicyId id, set.find_policy(policy));
  RETURN_IF_ERROR(check_cost(cost));
  policies_.push_back(id);
  for (const auto& [name, value] : attributes) {
    RETURN_IF_ERROR(set_named(name, value));
  }
  cost_ = cost;
  RETURN_IF_ERROR(add_to(transaction));
  return prepare_without_hold(transaction);
}

}  // namespace penstock::policy
