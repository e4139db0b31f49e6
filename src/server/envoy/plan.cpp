#include "server/envoy/plan.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "policy/ticket.hpp"
#include "server/envoy/rate_limit.pb.h"

namespace penstock::server::envoy {
namespace {

using store::Bill;
using store::Charge;

constexpr std::int64_t too_many_hits = algorithms::max_count + 1;
constexpr std::size_t max_plain_subject_bytes = 512;

std::optional<Error> check_form(const RateLimitRequest& request) {
  if (request.domain().empty()) {
    return Error{"bad_request", "the domain is empty; name one"};
  }
  if (request.descriptors().empty() || request.descriptors_size() > max_descriptors) {
    return Error{"bad_request", fmt::format("there are {} descriptors; send 1 to {}",
                                            request.descriptors_size(), max_descriptors)};
  }
  for (const RateLimitDescriptor& descriptor : request.descriptors()) {
    if (descriptor.entries().empty() || descriptor.entries_size() > max_entries) {
      return Error{"bad_request", fmt::format("a descriptor has {} entries; send 1 to {}",
                                              descriptor.entries_size(), max_entries)};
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

std::size_t place_of(const Bill& bill, std::string_view key) {
  const auto found =
      std::ranges::find(bill.charges, key, [&](const Charge& charge) { return bill.key(charge); });
  return static_cast<std::size_t>(found - bill.charges.begin());
}

// Works a descriptor at a time: its charges are drafted apart, then merged, since a bill's keys are distinct.
class Planner {
 public:
  Planner(const RateLimitRequest& request, const policy::PolicySet& set, Bill& bill, Bill& credit)
      : request_(request), set_(set), bill_(bill), credit_(credit) {}

  std::optional<Error> follow_tree(const policy::Domain& domain, std::vector<Part>& parts) {
    bool replacing = false;
    auto part = parts.begin();
    for (const RateLimitDescriptor& descriptor : request_.descriptors()) {
      part->limit = descriptor.has_limit() ? nullptr : match(domain, descriptor);
      replacing = replacing || (part->limit != nullptr && !part->limit->replaces.empty());
      ++part;
    }
    if (replacing) {
      drop_replaced(parts);
    }
    part = parts.begin();
    for (const RateLimitDescriptor& descriptor : request_.descriptors()) {
      draft_.clear();
      if (descriptor.has_limit()) {
        draft_override(domain.policy, descriptor, set_.envoy_on_store_error);
      } else if (const policy::DescriptorLimit* limit = part->limit; limit != nullptr && limit->rule) {
        Charge& charge = draft(domain.policy, descriptor, &domain.root, limit->key_suffix, *limit->rule);
        charge.name = limit->label;
        charge.group = limit->shadow ? 1 : 0;
        charge.on_store_error = set_.envoy_on_store_error;
      }
      if (std::optional<Error> error = merge(descriptor, *part++, true)) {
        return error;
      }
    }
    return std::nullopt;
  }

  std::optional<Error> follow_policy(policy::PolicyId id, policy::Query& query, std::vector<Part>& parts) {
    auto part = parts.begin();
    for (const RateLimitDescriptor& descriptor : request_.descriptors()) {
      draft_.clear();
      std::optional<Error> error;
      if (descriptor.has_limit()) {
        draft_override(set_.policies[id].name, descriptor, set_.policies[id].on_store_error);
      } else {
        query.start(set_);
        query.add_policy(id);
        query.set_cost(std::max<std::int64_t>(hits_of(descriptor), 1));
        error = describe(descriptor, query);
        error = error ? error : query.add_to(draft_);
        error = error ? error : policy::set_hold(draft_, std::nullopt);
      }
      // Descriptors that describe one request between them come to the same charges, which count once.
      error = error ? error : merge(descriptor, *part++, descriptor.has_limit());
      if (error) {
        return error;
      }
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] std::int64_t hits_of(const RateLimitDescriptor& descriptor) const {
    const std::uint64_t hits = descriptor.has_hits_addend() ? descriptor.hits_addend().value()
                                                            : std::max(request_.hits_addend(), 1U);
    return static_cast<std::int64_t>(std::min<std::uint64_t>(hits, too_many_hits));
  }

  static const policy::DescriptorLimit* match(const policy::Domain& domain,
                                              const RateLimitDescriptor& descriptor) {
    const policy::DescriptorNode* node = &domain.root;
    for (const Pair& entry : descriptor.entries()) {
      node = node != nullptr ? node->find(entry.key(), entry.value()) : nullptr;
    }
    return node != nullptr && node->limit ? &*node->limit : nullptr;
  }

  // A rule that is replaced still replaces others.
  static void drop_replaced(std::vector<Part>& parts) {
    std::vector<std::string_view> names;
    for (const Part& part : parts) {
      if (part.limit != nullptr) {
        names.insert(names.end(), part.limit->replaces.begin(), part.limit->replaces.end());
      }
    }
    for (Part& part : parts) {
      if (part.limit != nullptr && std::ranges::find(names, part.limit->name) != names.end()) {
        part.limit = nullptr;
      }
    }
  }

  // Its own entries first. What it lacks comes from the first other descriptor that has it.
  std::optional<Error> describe(const RateLimitDescriptor& own, policy::Query& query) const {
    const auto take = [&](const RateLimitDescriptor& descriptor) -> std::optional<Error> {
      for (const Pair& entry : descriptor.entries()) {
        const bool is_address = entry.key() == "remote_address" && !set_.attribute_ids.contains(entry.key());
        const std::string_view name = is_address ? "ip" : std::string_view(entry.key());
        const auto id = set_.attribute_ids.find(name);
        if (id == set_.attribute_ids.end() || query.facts().has(id->second)) {
          continue;
        }
        if (std::optional<Error> error = query.set_named(name, entry.value())) {
          return error;
        }
      }
      return std::nullopt;
    };
    std::optional<Error> error = take(own);
    for (const RateLimitDescriptor& other : request_.descriptors()) {
      error = error || &other == &own || other.has_limit() ? error : take(other);
    }
    return error;
  }

  // `node` is the root of the tree that the descriptor has matched, if it has.
  Charge& draft(std::string_view policy, const RateLimitDescriptor& descriptor,
                const policy::DescriptorNode* node, std::string_view key_suffix,
                const algorithms::Rule& rule) {
    std::string& key = draft_.text;
    key += "@envoy:{";
    const std::size_t start = key.size();
    policy::append_escaped(key, request_.domain(), set_.fingerprinter);
    for (const Pair& entry : descriptor.entries()) {
      node = node != nullptr ? node->find(entry.key(), entry.value()) : nullptr;
      policy::append_escaped(key += ',', entry.key(), set_.fingerprinter);
      policy::append_escaped(key += ',',
                             node != nullptr && node->shares_counter ? node->value : entry.value(),
                             set_.fingerprinter);
    }
    if (key.size() - start > max_plain_subject_bytes) {
      const std::string subject = key.substr(start);
      key.resize(start);
      set_.fingerprinter.append(key += '#', subject);
    }
    key += key_suffix;
    Charge& charge = draft_.charges.emplace_back();
    charge.key_size = static_cast<std::uint32_t>(key.size());
    charge.policy = policy;
    charge.rule = rule;
    charge.cost = std::max<std::int64_t>(hits_of(descriptor), 1);
    return charge;
  }

  void draft_override(std::string_view policy, const RateLimitDescriptor& descriptor,
                      store::FailureMode mode) {
    const RateLimit& limit = descriptor.limit();
    const algorithms::Rule rule{
        .algorithm = algorithms::Algorithm::fixed_window,
        .count = limit.requests_per_unit(),
        .window = policy::envoy_units.at(static_cast<std::size_t>(limit.unit()) - 1).length,
        .capacity = limit.requests_per_unit()};
    Charge& charge = draft(policy, descriptor, nullptr, policy::key_suffix("hits", rule), rule);
    charge.name = override_name;
    charge.on_store_error = mode;
  }

  // Two charges on one key become one that is as strict as both.
  static void combine(Charge& kept, const Charge& other, bool adds_up) {
    if (other.peek && other.group != 0) {
      return;
    }
    if (!other.peek) {
      const std::int64_t before = kept.peek ? 0 : kept.cost;
      kept.cost = adds_up ? std::min(before + other.cost, too_many_hits) : std::max(before, other.cost);
      kept.peek = false;
    }
    if (other.group == 0 && (kept.group != 0 || other.rule.capacity < kept.rule.capacity)) {
      kept.rule = other.rule;
      kept.group = 0;
      kept.on_store_error = other.on_store_error;
    }
    kept.barred_for = std::max(kept.barred_for, other.barred_for);
  }

  static std::size_t merge_into(Bill& bill, const Charge& charge, bool adds_up) {
    const std::size_t place = place_of(bill, draft_.key(charge));
    if (place < bill.charges.size()) {
      combine(bill.charges[place], charge, adds_up);
    } else {
      bill.copy_charge(draft_, charge);
    }
    return place;
  }

  std::optional<Error> merge(const RateLimitDescriptor& descriptor, Part& part, bool adds_up) {
    const std::int64_t hits = hits_of(descriptor);
    const bool returns = descriptor.is_negative_hits();
    std::uint8_t shadow_group = 1;
    for (const Charge& charge : bill_.charges) {
      shadow_group = std::max(shadow_group, static_cast<std::uint8_t>(charge.group + 1));
    }
    for (Charge& charge : draft_.charges) {
      if (returns && !is_rate(charge.rule.algorithm)) {
        continue;
      }
      if (returns && hits > 0 && !charge.fixed_cost) {
        merge_into(credit_, charge, adds_up);
      }
      // Negative hits refuse nothing, so their limit is only looked at, and in the shadow.
      charge.peek = returns || hits == 0;
      charge.cost = returns ? 1 : charge.cost;
      charge.barred_for = returns ? Micros::zero() : charge.barred_for;
      charge.group = returns || charge.group != 0 ? shadow_group : 0;
      if (charge.group != 0 && charge.on_store_error == store::FailureMode::deny) {
        charge.on_store_error = store::FailureMode::allow;
      }
      const std::size_t place = merge_into(bill_, charge, adds_up);
      if (place >= store::max_charges) {
        return Error{"too_many_limits",
                     fmt::format("more than {} limits apply to this request; send fewer descriptors",
                                 store::max_charges)};
      }
      part.charges[place] = true;
    }
    part.refuses = !returns && std::ranges::any_of(draft_.charges,
                                                   [](const Charge& charge) { return charge.group == 0; });
    bill_.dry_run = bill_.dry_run || (draft_.dry_run && !returns);
    return std::nullopt;
  }

  static thread_local Bill draft_;

  const RateLimitRequest& request_;
  const policy::PolicySet& set_;
  Bill& bill_;
  Bill& credit_;
};

thread_local Bill Planner::draft_;

}  // namespace

std::optional<Error> plan(const RateLimitRequest& request, const policy::PolicySet& set, policy::Query& query,
                          Bill& bill, Bill& credit, std::vector<Part>& parts) {
  if (std::optional<Error> error = check_form(request)) {
    return error;
  }
  bill.clear();
  credit.clear();
  credit.purpose = store::Purpose::credit;
  parts.assign(static_cast<std::size_t>(request.descriptors_size()), {});
  Planner planner(request, set, bill, credit);
  if (const auto domain = set.domains.find(request.domain()); domain != set.domains.end()) {
    return planner.follow_tree(*domain->second, parts);
  }
  // Envoy's service lets an unknown domain pass without a word.
  if (!set.domains.empty() && !set.policy_ids.contains(request.domain())) {
    return std::nullopt;
  }
  const Result<policy::PolicyId> id = set.find_policy(request.domain());
  return id ? planner.follow_policy(*id, query, parts) : id.error();
}

}  // namespace penstock::server::envoy
