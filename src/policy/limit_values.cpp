#include "policy/limit_values.hpp"

namespace penstock::policy {
namespace {

constexpr int not_a_range = -1;

std::string_view bytes_of(const net::IpAddress& address) {
  return {reinterpret_cast<const char*>(address.bytes().data()), address.bytes().size()};
}

}  // namespace

bool Condition::holds(const AttributeValues& attribute_values) const {
  if (attribute == ip_attribute && attribute_values.ip) {
    const net::IpAddress ip = *attribute_values.ip;
    return std::ranges::any_of(ranges, [&](const auto& range) { return range.contains(ip); });
  }
  if (attribute_values.is_list(attribute)) {
    return std::ranges::any_of(attribute_values.list_items, [&](const auto& item) {
      return item.first == attribute && values.contains(item.second);
    });
  }
  return attribute_values.has(attribute) ? values.contains(attribute_values.values[attribute]) : if_absent;
}

std::string LimitValues::describe_when() const {
  std::string text;
  append_when(text);
  return text;
}

void LimitValues::append_when(std::string& out) const {
  for (const Condition& condition : *when) {
    out += &condition == &when->front() ? "" : ", ";
    out += condition.text;
  }
}

template <typename Visit>
void OverrideIndex::for_each_list(const Condition& condition, Visit visit) {
  const auto by_attribute = [&](int bits) -> StringMap<Indexes>& {
    const auto found = std::ranges::find_if(attribute_indexes_, [&](const AttributeIndex& one) {
      return one.attribute == condition.attribute && one.bits == bits;
    });
    if (found != attribute_indexes_.end()) {
      return found->by_value;
    }
    return attribute_indexes_.emplace_back(AttributeIndex{condition.attribute, bits}).by_value;
  };
  if (condition.if_absent) {
    visit(by_attribute(not_a_range)[""]);
  }
  for (const std::string& value : condition.values) {
    visit(by_attribute(not_a_range)[value]);
  }
  for (const net::IpRange& range : condition.ranges) {
    visit(by_attribute(range.bits())[std::string(bytes_of(range.base()))]);
  }
}

void OverrideIndex::add(LimitValues limit_values) {
  // The override is indexed by its most selective condition: the tenant, say, not the plan.
  const auto longest_list = [this](const Condition& condition) {
    std::size_t longest = 0;
    for_each_list(condition, [&](const Indexes& list) { longest = std::max(longest, list.size()); });
    return longest;
  };
  const auto index = static_cast<std::uint32_t>(limit_values_.size());
  for_each_list(*std::ranges::min_element(*limit_values.when, {}, longest_list),
                [&](Indexes& list) { list.push_back(index); });
  limit_values_.push_back(std::move(limit_values));
}

std::size_t OverrideIndex::first_match(const AttributeIndex& by_attribute, std::string_view value,
                                       const AttributeValues& attribute_values, std::size_t first) const {
  const auto list = by_attribute.by_value.find(value);
  if (list == by_attribute.by_value.end()) {
    return first;
  }
  for (const std::uint32_t index : list->second) {
    // An index hit proves a lone condition, except that a short IPv6 range holds no IPv4 address.
    const std::vector<Condition>& when = *limit_values_[index].when;
    const bool proved = when.size() == 1 && (by_attribute.bits == not_a_range || by_attribute.bits >= 96);
    const auto holds = [&](const Condition& condition) { return condition.holds(attribute_values); };
    if (index >= first || proved || std::ranges::all_of(when, holds)) {
      return std::min<std::size_t>(first, index);
    }
  }
  return first;
}

const LimitValues* OverrideIndex::find(const AttributeValues& attribute_values) const {
  std::size_t first = limit_values_.size();
  for (const AttributeIndex& by_attribute : attribute_indexes_) {
    const AttributeId id = by_attribute.attribute;
    const bool by_range = by_attribute.bits != not_a_range;
    if (id == ip_attribute && by_range != attribute_values.ip.has_value()) {
      continue;
    }
    if (by_range) {
      const net::IpAddress network = attribute_values.ip.value_or(net::IpAddress()).masked(by_attribute.bits);
      first = first_match(by_attribute, bytes_of(network), attribute_values, first);
    } else if (!attribute_values.is_list(id)) {
      first = first_match(by_attribute, attribute_values.values[id], attribute_values, first);
    }
    for (const auto& [owner, item] : attribute_values.list_items) {
      first = owner == id ? first_match(by_attribute, item, attribute_values, first) : first;
    }
  }
  return first == limit_values_.size() ? nullptr : &limit_values_[first];
}

}  // namespace penstock::policy
