// The part of the resolver that notes why each limit met a request as it did.

#include "policy/resolver.hpp"

namespace penstock::policy {
namespace {

bool paths_hold_secrets(const PolicySet& set) {
  return std::ranges::any_of(set.attributes, [](const Attribute& attribute) {
    return attribute.secret && attribute.comes_from(Source::Kind::param);
  });
}

// Of a list, only the item that chose each limit's override is kept. Those items choose the same overrides
// again.
void append_deciding_items(std::string& out, const PolicySet& set, const Policy& policy, AttributeId id,
                           const AttributeValues& values) {
  for (const Limit& limit : policy.limits) {
    const LimitValues* const chosen = limit.overrides.find(values);
    for (const Condition& condition :
         chosen != nullptr ? std::span(*chosen->when) : std::span<const Condition>()) {
      const auto item = std::ranges::find_if(values.list_items, [&](const auto& candidate) {
        return condition.attribute == id && candidate.first == id &&
               condition.values.contains(candidate.second);
      });
      if (item != values.list_items.end()) {
        (out += set.attributes[id].name) += '=';
        append_escaped(out, item->second, set.fingerprinter, set.attributes[id].secret);
        out += ',';
      }
    }
  }
}

}  // namespace

store::NumbersSource Resolver::Choice::source() const {
  if (live) {
    return store::NumbersSource::live_override;
  }
  if (takes_count) {
    return store::NumbersSource::attribute;
  }
  return values->when ? store::NumbersSource::file_override : store::NumbersSource::base;
}

void Resolver::describe_choice(const Choice& choice, const LiveTable::Entry& block,
                               store::Provenance& provenance) {
  provenance.source = choice.source();
  if (provenance.source == store::NumbersSource::live_override) {
    provenance.when = choice.live->subject;
  } else if (provenance.source == store::NumbersSource::file_override) {
    choice.values->append_when(provenance.when);
  }
  if (block) {
    provenance.blocked_on = block->subject;
  }
}

// A value that a subject shows is left out, so that no secret is hashed twice.
void Resolver::describe_attributes(const Policy& policy, std::span<store::LimitRequest> limits) const {
  if (limits.empty()) {
    return;
  }
  std::string& out = limits.front().provenance.attributes;
  for (const AttributeId id : policy.reads) {
    const bool is_secret = set_->attributes[id].secret || (id == path_attribute && paths_hold_secrets(*set_));
    // A subject has only the network of an IPv6 address, and an override may name a part of that.
    const bool needs_address =
        id == ip_attribute && attribute_values_.ip && !attribute_values_.ip->is_v4() && !is_secret;
    const bool is_present = attribute_values_.has(id);
    if ((is_present && !needs_address && std::ranges::count(in_subjects_, id) > 0) ||
        attribute_values_.is_pending(id)) {
      continue;
    }
    if (is_present && id == ip_attribute && !needs_address) {
      set_->append_subject_part(out, id, attribute_values_);
    } else {
      (out += set_->attributes[id].name) += '=';
      if (needs_address) {
        attribute_values_.ip->append_to(out);
      } else if (is_present) {
        append_escaped(out, attribute_values_.values[id], set_->fingerprinter, is_secret);
      }
    }
    out += ',';
    if (attribute_values_.is_list(id)) {
      append_deciding_items(out, *set_, policy, id, attribute_values_);
    }
  }
  if (out.empty()) {
    return;
  }
  out.pop_back();
  for (store::LimitRequest& limit : limits.subspan(1)) {
    limit.provenance.attributes = out;
  }
}

}  // namespace penstock::policy
