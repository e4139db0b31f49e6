#include "frontends/envoy/plan.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "frontends/envoy/rate_limit.pb.h"
#include "policy/ticket.hpp"

namespace penstock::server::envoy {
namespace {

using store::LimitRequest;
using store::Transaction;

constexpr int max_descriptors = 256;
constexpr int max_entries = 64;  // Of one descriptor.
constexpr std::int64_t too_many_hits = algorithms::max_count + 1;
constexpr std::size_t max_plain_subject_bytes = 512;

std::optional<Error> validate(const RateLimitRequest& request) {
  if (request.domain().empty()) {
    return Error{"bad_request", "the domain is empty; name one"};
  }
  if (request.descriptors().empty() || request.descriptors_size() > max_descriptors) {
    return make_error("bad_request", "there are {} descriptors; send 1 to {}", request.descriptors_size(),
                      max_descriptors);
  }
  for (const RateLimitDescriptor& descriptor : request.descriptors()) {
    if (descriptor.entries().empty() || descriptor.entries_size() > max_entries) {
      return make_error("bad_request", "a descriptor has {} entries; send 1 to {}", descriptor.entries_size(),
                        max_entries);
    }
    if (std::ranges::any_of(descriptor.entries(), [](const Pair& entry) { return entry.key().empty(); })) {
      return Error{"bad_request", "an entry's key is empty; name it"};
    }
    if (descriptor.has_limit() && descriptor.limit().unit() == UNKNOWN) {
      return Error{"bad_request", "a descriptor's limit has no known unit; use SECOND to YEAR"};
    }
  }
  return std::nullopt;
}

// Drafts each descriptor's limits and then merges them, since a transaction's keys must be distinct.
class Planner {
 public:
  Planner(const RateLimitRequest& request, const policy::PolicySet& set, Transaction& draft, const Plan& plan)
      : request_(request), set_(set), draft_(draft), plan_(plan) {}

  std::optional<Error> plan_from_tree(const Domain& domain, store::FailureMode on_store_error) {
    auto planned = plan_.descriptors.begin();
    for (const RateLimitDescriptor& descriptor : request_.descriptors()) {
      planned->limit = descriptor.has_limit() ? nullptr : match(domain, descriptor);
      ++planned;
    }
    drop_replaced(plan_.descriptors);
    // A quota that is unlimited or in shadow always has room, so no other needs to be enforced.
    bool needs_enforced_quota = std::ranges::none_of(plan_.descriptors, [](const DescriptorPlan& one) {
      return one.limit != nullptr && one.limit->is_quota && (!one.limit->rule || one.limit->shadow);
    });
    planned = plan_.descriptors.begin();
    for (const RateLimitDescriptor& descriptor : request_.descriptors()) {
      draft_.clear();
      if (descriptor.has_limit()) {
        draft_override(domain.policy, descriptor, on_store_error);
      } else if (const DescriptorLimit* limit = planned->limit; limit != nullptr && limit->rule) {
        LimitRequest& drafted =
            draft(domain.policy, descriptor, &domain.root, limit->key_suffix, *limit->rule);
        drafted.name = limit->label;
        planned->is_quota = limit->is_quota && !limit->shadow && !descriptor.is_negative_hits();
        const bool is_enforced =
            planned->is_quota ? std::exchange(needs_enforced_quota, false) : !limit->shadow;
        drafted.shadow_group = is_enforced ? 0 : 1;
        drafted.on_store_error = on_store_error;
      }
      RETURN_IF_ERROR(merge(descriptor, *planned++, true));
    }
    return std::nullopt;
  }

  std::optional<Error> plan_from_policy(policy::PolicyId id, policy::Resolver& resolver) {
    auto planned = plan_.descriptors.begin();
    for (const RateLimitDescriptor& descriptor : request_.descriptors()) {
      draft_.clear();
      if (descriptor.has_limit()) {
        draft_override(set_.policies[id].name, descriptor, set_.policies[id].on_store_error);
      } else {
        RETURN_IF_ERROR(draft_policy(id, descriptor, resolver));
      }
      // Descriptors of one request can resolve to the same limits, which count once.
      RETURN_IF_ERROR(merge(descriptor, *planned++, descriptor.has_limit()));
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] std::int64_t hits_of(const RateLimitDescriptor& descriptor) const {
    const std::uint64_t hits = descriptor.has_hits_addend() ? descriptor.hits_addend().value()
                                                            : std::max(request_.hits_addend(), 1U);
    return static_cast<std::int64_t>(std::min<std::uint64_t>(hits, too_many_hits));
  }

  static const DescriptorLimit* match(const Domain& domain, const RateLimitDescriptor& descriptor) {
    const DescriptorNode* node = &domain.root;
    for (const Pair& entry : descriptor.entries()) {
      node = node != nullptr ? node->find(entry.key(), entry.value()) : nullptr;
    }
    return node != nullptr && node->limit ? &*node->limit : nullptr;
  }

  // A rule that is replaced still replaces others.
  static void drop_replaced(std::vector<DescriptorPlan>& descriptors) {
    std::vector<std::string_view> names;
    for (const DescriptorPlan& planned : descriptors) {
      if (planned.limit != nullptr) {
        names.insert(names.end(), planned.limit->replaces.begin(), planned.limit->replaces.end());
      }
    }
    for (DescriptorPlan& planned : descriptors) {
      if (planned.limit != nullptr && std::ranges::find(names, planned.limit->name) != names.end()) {
        planned.limit = nullptr;
      }
    }
  }

  // The attributes come from the descriptor's own entries, and then from the first other descriptor that has
  // them.
  std::optional<Error> draft_policy(policy::PolicyId policy, const RateLimitDescriptor& own,
                                    policy::Resolver& resolver) {
    resolver.start(set_);
    resolver.add_policy(policy);
    resolver.set_cost(std::max<std::int64_t>(hits_of(own), 1));
    RETURN_IF_ERROR(set_missing_attributes(own, resolver));
    for (const RateLimitDescriptor& other : request_.descriptors()) {
      if (&other != &own && !other.has_limit()) {
        RETURN_IF_ERROR(set_missing_attributes(other, resolver));
      }
    }
    RETURN_IF_ERROR(resolver.add_to(draft_));
    return policy::prepare_without_hold(draft_);
  }

  std::optional<Error> set_missing_attributes(const RateLimitDescriptor& descriptor,
                                              policy::Resolver& resolver) const {
    for (const Pair& entry : descriptor.entries()) {
      const bool is_address = entry.key() == "remote_address" && !set_.attribute_ids.contains(entry.key());
      const std::string_view name = is_address ? "ip" : std::string_view(entry.key());
      const auto id = set_.attribute_ids.find(name);
      if (id != set_.attribute_ids.end() && !resolver.attribute_values().has(id->second)) {
        RETURN_IF_ERROR(resolver.set_named(name, entry.value()));
      }
    }
    return std::nullopt;
  }

  // `node` is the root of the tree that the descriptor has matched, or null.
  void append_subject(std::string& out, const RateLimitDescriptor& descriptor,
                      const DescriptorNode* node) const {
    const std::size_t start = out.size();
    policy::append_escaped(out, request_.domain(), set_.fingerprinter);
    for (const Pair& entry : descriptor.entries()) {
      node = node != nullptr ? node->find(entry.key(), entry.value()) : nullptr;
      policy::append_escaped(out += ',', entry.key(), set_.fingerprinter);
      policy::append_escaped(out += ',',
                             node != nullptr && node->shares_counter ? node->value : entry.value(),
                             set_.fingerprinter);
    }
    if (out.size() - start > max_plain_subject_bytes) {
      const std::string subject = out.substr(start);
      out.resize(start);
      set_.fingerprinter.append(out += '#', subject);
    }
  }

  LimitRequest& draft(std::string_view policy, const RateLimitDescriptor& descriptor,
                      const DescriptorNode* root, std::string_view key_suffix, const algorithms::Rule& rule) {
    LimitRequest& limit = draft_.limits.add(
        {.policy = policy, .rule = rule, .cost = std::max<std::int64_t>(hits_of(descriptor), 1)});
    limit.key.build("@envoy", [&](std::string& out) { append_subject(out, descriptor, root); }, key_suffix);
    return limit;
  }

  void draft_override(std::string_view policy, const RateLimitDescriptor& descriptor,
                      store::FailureMode mode) {
    const RateLimit& limit = descriptor.limit();
    const algorithms::Rule rule{.algorithm = Algorithm::fixed_window,
                                .count = limit.requests_per_unit(),
                                .window = envoy_units.at(static_cast<std::size_t>(limit.unit()) - 1).length,
                                .capacity = limit.requests_per_unit()};
    LimitRequest& drafted = draft(policy, descriptor, nullptr, store::Key::suffix_for("hits", rule), rule);
    drafted.name = override_name;
    drafted.on_store_error = mode;
  }

  static std::int64_t combined_cost(std::int64_t one, std::int64_t other, bool adds_up) {
    return adds_up ? std::min(one + other, too_many_hits) : std::max(one, other);
  }

  // Two requests on one key become one that is as strict as both.
  static void combine(LimitRequest& kept, const LimitRequest& other, bool adds_up) {
    if (other.peek && !other.enforced()) {
      return;
    }
    if (!other.peek) {
      kept.cost = combined_cost(kept.peek ? 0 : kept.cost, other.cost, adds_up);
      kept.peek = false;
    }
    if (other.enforced() && (!kept.enforced() || other.rule.capacity < kept.rule.capacity)) {
      kept.rule = other.rule;
      kept.provenance.source = other.provenance.source;
      kept.provenance.when = other.provenance.when;
      kept.provenance.attributes = other.provenance.attributes;
      kept.shadow_group = 0;
      kept.on_store_error = other.on_store_error;
    }
    kept.take_longer_block(other);
  }

  // Returns the limit's index in the transaction.
  static std::size_t merge_into(Transaction& transaction, const LimitRequest& limit, bool adds_up) {
    store::LimitList& limits = transaction.limits;
    // The windows of one limit share its block, so only the first enforced one carries it.
    const bool brings_block = limit.block && std::ranges::none_of(limits, [&](const LimitRequest& other) {
                                return other.block && other.key.limit_prefix() == limit.key.limit_prefix();
                              });
    const auto index =
        static_cast<std::size_t>(std::ranges::find(limits, limit.key, &LimitRequest::key) - limits.begin());
    if (index < limits.size()) {
      combine(limits[index], limit, adds_up);
    } else {
      limits.add_copy(limit).block.reset();
    }
    if (brings_block) {
      limits[index].block = limit.block;
    }
    return index;
  }

  std::optional<Error> merge(const RateLimitDescriptor& descriptor, DescriptorPlan& planned, bool adds_up) {
    const std::int64_t hits = hits_of(descriptor);
    const bool is_credit = descriptor.is_negative_hits();
    // A descriptor's own hits report use that has happened, such as a stream's tokens.
    const bool counts_if_refused = descriptor.has_hits_addend() || set_.envoy_options.count_refused;
    std::uint8_t shadow_group = 1;
    for (const LimitRequest& limit : plan_.charge.limits) {
      shadow_group = std::max(shadow_group, static_cast<std::uint8_t>(limit.shadow_group + 1));
    }
    for (LimitRequest& limit : draft_.limits) {
      if (is_credit) {
        limit.block.reset();
        if (hits > 0 && !limit.cost_source.is_fixed && !limit.peek) {
          merge_into(plan_.credit, limit, adds_up);
        }
        // Negative hits refuse nothing, so their limit is a shadow peek.
        limit.cost = 1;
        limit.operator_block = {};
      }
      limit.peek = limit.peek || is_credit || hits == 0;
      limit.shadow_group = is_credit || !limit.enforced() ? shadow_group : 0;
      if (!limit.enforced() && limit.on_store_error == store::FailureMode::deny) {
        limit.on_store_error = store::FailureMode::allow;
      }
      const std::size_t index = merge_into(plan_.charge, limit, adds_up);
      if (plan_.charge.key_count() > store::max_keys) {
        return make_error("too_many_limits",
                          "more than {} limits apply to this request; send fewer descriptors",
                          store::max_keys);
      }
      planned.limits[index] = true;
      if (counts_if_refused && !limit.peek) {
        std::int64_t& cost = plan_.costs_if_refused.at(index);
        cost = combined_cost(cost, limit.cost, adds_up);
      }
    }
    planned.can_refuse = planned.is_quota || std::ranges::any_of(draft_.limits, &LimitRequest::enforced);
    plan_.charge.charge().dry_run |= draft_.charge().dry_run && !is_credit;
    return std::nullopt;
  }

  const RateLimitRequest& request_;
  const policy::PolicySet& set_;
  Transaction& draft_;
  Plan plan_;
};

}  // namespace

std::optional<Error> plan(const RateLimitRequest& request, const policy::PolicySet& set,
                          policy::Resolver& resolver, Transaction& draft, const Plan& result) {
  RETURN_IF_ERROR(validate(request));
  result.credit.operation = store::Credit{};
  result.descriptors.assign(static_cast<std::size_t>(request.descriptors_size()), {});
  result.costs_if_refused.fill(0);
  Planner planner(request, set, draft, result);
  if (const Domains* const domains = Domains::of(set)) {
    if (const auto domain = domains->by_name.find(request.domain()); domain != domains->by_name.end()) {
      return planner.plan_from_tree(domain->second, domains->on_store_error);
    }
    // Envoy's service lets an unknown domain pass silently.
    if (!set.policy_ids.contains(request.domain())) {
      return std::nullopt;
    }
  }
  const Result<policy::PolicyId> id = set.find_policy(request.domain());
  return id ? planner.plan_from_policy(*id, resolver) : id.error();
}

}  // namespace penstock::server::envoy
