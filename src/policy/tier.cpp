#include "policy/tier.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>

namespace penstock::policy {
namespace {

constexpr int not_a_range = -1;

std::string_view bytes_of(const net::IpAddress& address) {
  return {reinterpret_cast<const char*>(address.bytes().data()), address.bytes().size()};
}

}  // namespace

bool Condition::holds(const Facts& facts) const {
  if (attribute == ip_attribute && facts.ip) {
    return std::ranges::any_of(ranges, [ip = *facts.ip](const auto& range) { return range.contains(ip); });
  }
  return facts.has(attribute) ? values.contains(facts.values[attribute]) : if_absent;
}

std::string Tier::describe_when() const {
  std::string text;
  for (const Condition& condition : *when) {
    text += (text.empty() ? "" : ", ") + condition.text;
  }
  return text;
}

std::string key_suffix(std::string_view limit, const algorithms::Rule& rule) {
  constexpr std::array<std::string_view, 8> codes{"tb", "fw", "sl", "sc", "lb", "cc", "held", "block"};
  std::string window;
  if (is_rate(rule.algorithm)) {
    window = rule.calendar ? "-" + rule.calendar->name() : std::to_string(ceil_millis(rule.window));
  }
  return fmt::format("}}:{}:{}{}:v1", limit, codes.at(static_cast<std::size_t>(rule.algorithm)), window);
}

template <typename Visit>
void Tiers::for_each_list(const Condition& condition, Visit visit) {
  const auto drawer = [&](int bits) -> StringMap<Indexes>& {
    const auto found = std::ranges::find_if(drawers_, [&](const Drawer& one) {
      return one.attribute == condition.attribute && one.bits == bits;
    });
    return (found != drawers_.end()
                ? *found
                : drawers_.emplace_back(Drawer{condition.attribute, bits, StringMap<Indexes>()}))
        .by_value;
  };
  if (condition.if_absent) {
    visit(drawer(not_a_range)[""]);
  }
  for (const std::string& value : condition.values) {
    visit(drawer(not_a_range)[value]);
  }
  for (const net::IpRange& range : condition.ranges) {
    visit(drawer(range.bits())[std::string(bytes_of(range.base()))]);
  }
}

void Tiers::add(Tier tier) {
  // Under the condition that fewest others share: the tenant, say, and not the plan.
  const auto crowding = [this](const Condition& condition) {
    std::size_t longest = 0;
    for_each_list(condition, [&](const Indexes& list) { longest = std::max(longest, list.size()); });
    return longest;
  };
  const auto index = static_cast<std::uint32_t>(tiers_.size());
  for_each_list(*std::ranges::min_element(*tier.when, {}, crowding),
                [&](Indexes& list) { list.push_back(index); });
  tiers_.push_back(std::move(tier));
}

const Tier* Tiers::find(const Facts& facts) const {
  std::size_t first = tiers_.size();
  for (const Drawer& drawer : drawers_) {
    const bool by_range = drawer.bits != not_a_range;
    if (drawer.attribute == ip_attribute && by_range != facts.ip.has_value()) {
      continue;
    }
    const net::IpAddress network =
        by_range ? facts.ip.value_or(net::IpAddress()).masked(drawer.bits) : net::IpAddress();
    const auto list =
        drawer.by_value.find(by_range ? bytes_of(network) : std::string_view(facts.values[drawer.attribute]));
    for (const std::uint32_t index :
         list != drawer.by_value.end() ? std::span(list->second) : std::span<const std::uint32_t>()) {
      // Being filed here proves a lone condition, except that a short IPv6 range holds no IPv4 address.
      const std::vector<Condition>& when = *tiers_[index].when;
      const bool proved = when.size() == 1 && (!by_range || drawer.bits >= 96);
      if (index >= first || proved ||
          std::ranges::all_of(when, [&](const Condition& condition) { return condition.holds(facts); })) {
        first = std::min<std::size_t>(first, index);
        break;
      }
    }
  }
  return first == tiers_.size() ? nullptr : &tiers_[first];
}

}  // namespace penstock::policy
