#include "frontends/envoy/descriptors.hpp"

#include "base/text.hpp"
#include "policy/summary.hpp"

namespace penstock::server::envoy {
namespace {

void visit_tree(const DescriptorNode& parent, const policy::LimitSummary& above,
                const std::function<void(const policy::LimitSummary&)>& visit) {
  for (const std::unique_ptr<DescriptorNode>& node : parent.children()) {
    policy::LimitSummary summary = above;
    summary.per += (above.per.empty() ? "" : ",") +
                   printable(node->key + (node->value.empty() ? "" : "=") + node->value);
    if (const std::optional<DescriptorLimit>& limit = node->limit) {
      summary.name = limit->label;
      summary.rule = limit->rule;
      summary.shadow = limit->shadow;
      visit(summary);
    }
    visit_tree(*node, summary, visit);
  }
}

}  // namespace

void Domains::for_each_limit(const std::function<void(const policy::LimitSummary&)>& visit) const {
  for (const auto& [name, domain] : by_name) {
    visit_tree(domain.root, {domain.policy, "", "", std::nullopt, false, on_store_error}, visit);
  }
}

DescriptorNode* DescriptorNode::add(const std::string& child_key, const std::string& child_value) {
  // Envoy's service tells siblings apart by this text, so files that it refuses are refused here.
  if (!composite_keys_.insert(child_value.empty() ? child_key : child_key + '_' + child_value).second) {
    return nullptr;
  }
  DescriptorNode& child = *children_.emplace_back(std::make_unique<DescriptorNode>());
  child.key = child_key;
  child.value = child_value;
  Choices& choices = by_key_[child_key];
  if (child_value.empty()) {
    choices.any = &child;
  } else {
    choices.exact[child_value] = &child;
  }
  if (child_value.find('*') != std::string::npos) {
    choices.wildcards.push_back(&child);
  }
  return &child;
}

const DescriptorNode* DescriptorNode::find(std::string_view entry_key, std::string_view entry_value) const {
  const auto found = by_key_.find(entry_key);
  if (found == by_key_.end()) {
    return nullptr;
  }
  const Choices& choices = found->second;
  if (const auto exact = choices.exact.empty() ? choices.exact.end() : choices.exact.find(entry_value);
      exact != choices.exact.end()) {
    return exact->second;
  }
  for (const DescriptorNode* wildcard : choices.wildcards) {
    if (matches_wildcard(wildcard->value, entry_value)) {
      return wildcard;
    }
  }
  return choices.any;
}

bool matches_wildcard(std::string_view pattern, std::string_view text) {
  if (pattern.find('*') == std::string_view::npos) {
    return pattern == text;
  }
  const std::string_view prefix = take_until(pattern, '*');
  const std::size_t last_star = pattern.rfind('*');
  const std::string_view suffix = pattern.substr(last_star + 1);
  if (text.size() < prefix.size() + suffix.size() || !text.starts_with(prefix) || !text.ends_with(suffix)) {
    return false;
  }
  text = text.substr(prefix.size(), text.size() - prefix.size() - suffix.size());
  for (pattern.remove_suffix(suffix.size()); !pattern.empty();) {
    const std::string_view part = take_until(pattern, '*');
    const std::size_t at = text.find(part);
    if (at == std::string_view::npos) {
      return false;
    }
    text.remove_prefix(at + part.size());
  }
  return true;
}

}  // namespace penstock::server::envoy
