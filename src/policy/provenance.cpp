// The part of the resolver that notes why each limit met a request as it did.

#include "policy/resolver.hpp"

namespace penstock::policy {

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
  const auto start_part = [&](AttributeId id) {
    out += set_->attributes[id].name;
    out += '=';
  };
  for (const AttributeId id : policy.reads) {
    const bool secret = set_->attributes[id].secret;
    if (id == ip_attribute && attribute_values_.ip && !attribute_values_.ip->is_v4() && !secret) {
      // A subject has only the network of an IPv6 address, and an override may name a part of that.
      start_part(id);
      attribute_values_.ip->append_to(out);
      out += ',';
    } else if (attribute_values_.has(id)) {
      if (std::ranges::find(in_subjects_, id) == in_subjects_.end()) {
        set_->append_subject_part(out, id, attribute_values_);
        out += ',';
      }
    } else if (!attribute_values_.is_list(id) && !attribute_values_.is_pending(id)) {
      start_part(id);
      out += ',';
    }
    for (const auto& [owner, item] : attribute_values_.list_items) {
      if (owner == id) {
        start_part(id);
        append_escaped(out, item, set_->fingerprinter, secret);
        out += ',';
      }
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
