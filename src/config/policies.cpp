#include "config/policies.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "config/values.hpp"
#include "policy/rate.hpp"

namespace penstock::config {
namespace {

using algorithms::Algorithm;
using algorithms::Rule;
using policy::AttributeId;
using policy::Limit;
using policy::Policy;
using policy::Tier;

constexpr std::size_t max_name_length = 64;
constexpr std::size_t max_subject_parts = 16;
constexpr std::size_t max_block_steps = 16;
constexpr Micros usual_quiet_spell = std::chrono::hours{24};
constexpr std::int64_t long_log = 10'000;

bool says(const Node& node, std::string_view word) {
  return node.kind() == Node::Kind::scalar && equal_ignoring_case(node.text(""), word);
}

// Header parsers compare names without case, so two that differ in nothing else would be one to them.
void claim_name(StringSet& taken, const Node& key, std::string_view what) {
  if (!taken.insert(lowered(read_name(key, what))).second) {
    key.fail(fmt::format("{} {} differs from another only in case; rename it", what, quote(key.text(what))));
  }
}

// What an override takes from the limit that it changes.
struct Base {
  Rule rule;
  TimeZone zone{};
};

// A limit is a rate, or a map that holds one.
const Node* rate_in(const Node& node) { return node.kind() == Node::Kind::map ? node.find("rate") : &node; }

Rule read_rate(const Node& rate, Algorithm algorithm, TimeZone zone) {
  if (algorithm == Algorithm::concurrency) {
    rate.fail("a concurrency limit has no rate; give it a max, as in {max: 3}");
  }
  return rate.require(policy::parse_rate(rate.text("a rate, such as 100/min,"), algorithm, zone));
}

Base read_base(const Node& node) {
  Base base;
  if (node.kind() == Node::Kind::map) {
    node.allow_keys("a limit", {"rate", "algorithm", "burst", "queue", "max", "timezone", "per", "cost",
                                "block", "forget"});
  }
  if (const Node* algorithm = node.find("algorithm")) {
    base.rule.algorithm = static_cast<Algorithm>(algorithm->choice("algorithm", algorithms::algorithm_names));
  }
  const Node* const timezone = node.find("timezone");
  if (timezone != nullptr) {
    const std::optional<TimeZone> zone = TimeZone::find(timezone->text("timezone"));
    if (!zone) {
      timezone->fail(fmt::format("unknown time zone {}; use an IANA name, such as Europe/Berlin or UTC",
                                 quote(timezone->text("timezone"))));
    }
    base.zone = *zone;
  }
  const Node* const rate = rate_in(node);
  if (rate != nullptr) {
    base.rule = read_rate(*rate, base.rule.algorithm, base.zone);
  } else if (base.rule.algorithm != Algorithm::concurrency) {
    node.fail("this limit has no rate; add one, such as rate: 100/min");
  } else if (node.find("max") == nullptr) {
    node.fail("this concurrency limit has no max; add one, such as max: 3");
  } else {
    base.rule.window = std::chrono::milliseconds{1};  // A hold sets it.
  }
  if (timezone != nullptr && !base.rule.calendar) {
    timezone->fail(
        "timezone has no effect here; remove it, or use algorithm: fixed_window with a rate per "
        "day, week, month or year");
  }
  read_capacity(node, base.rule);
  return base;
}

std::optional<Rule> read_changed(const Node& node, const Base& base) {
  if (says(node, "unlimited")) {
    return std::nullopt;
  }
  if (node.kind() == Node::Kind::map) {
    node.allow_keys("an override's limit", {"rate", "burst", "queue", "max"});
  }
  Rule rule = base.rule;
  if (const Node* rate = rate_in(node)) {
    rule = read_rate(*rate, rule.algorithm, base.zone);
    if (rule.algorithm == Algorithm::leaky_bucket) {
      rule.capacity = base.rule.capacity;
    }
  }
  read_capacity(node, rule);
  return rule;
}

void read_extras(const Node& node, Algorithm algorithm, Limit& limit) {
  const Node* const cost = node.find("cost");
  const Node* const block = node.find("block");
  const Node* const forget = node.find("forget");
  if (algorithm == Algorithm::concurrency) {
    if (const Node* extra = cost != nullptr ? cost : block) {
      extra->fail(
          "a concurrency limit counts each open hold as 1, and open holds start no block; remove this");
    }
    limit.fixed_cost = 1;
  }
  if (cost != nullptr) {
    limit.fixed_cost = cost->number("cost", 1, algorithms::max_count);
  }
  if (block != nullptr) {
    for (const Node* step : block->items("block")) {
      limit.block_steps.push_back(step->require(policy::parse_duration(step->text("block"))));
    }
    if (limit.block_steps.empty() || limit.block_steps.size() > max_block_steps) {
      block->fail(
          fmt::format("block lists {} lengths; give 1 to {}", limit.block_steps.size(), max_block_steps));
    }
  }
  if (forget != nullptr && limit.block_steps.size() < 2) {
    forget->fail("forget says when a block stops escalating; remove it, or list several lengths under block");
  }
  limit.forget_after = limit.block_steps.size() > 1 ? usual_quiet_spell : std::chrono::milliseconds{1};
  read_duration(node, "forget", limit.forget_after);
  limit.held_suffix = policy::key_suffix(limit.name, {.algorithm = Algorithm::held});
  limit.block_suffix = policy::key_suffix(limit.name, {.algorithm = Algorithm::block});
}

Tier tier_of(const Limit& limit, const std::optional<Rule>& rule) {
  return {.rule = rule, .key_suffix = rule ? policy::key_suffix(limit.name, *rule) : ""};
}

class PolicyReader {
 public:
  PolicyReader(policy::PolicySet& set, std::vector<Warning>& warnings) : set_(set), warnings_(warnings) {}

  Policy read(const Node& key, const Node& node) {
    policy_.name = key.text("a policy's name");
    node.allow_keys(fmt::format("policy '{}'", policy_.name),
                    {"per", "fallback", "mode", "on_store_error", "limits", "overrides"});
    read_modes(node);
    const Node* const limits = node.find("limits");
    if (limits == nullptr || limits->entries("limits").empty()) {
      key.fail(fmt::format("policy '{}' has no limits; add some, such as limits: {{minute: 100/min}}",
                           policy_.name));
    }
    if (limits->entries("limits").size() > store::max_charges) {
      key.fail(
          fmt::format("policy '{}' has too many limits; use {} at most", policy_.name, store::max_charges));
    }
    const Node* const per = node.find("per");
    const std::vector<AttributeId> usual_per =
        per != nullptr ? read_per(*per) : std::vector{policy::ip_attribute};
    StringSet names;
    for (const auto& [name, limit] : limits->entries("limits")) {
      claim_name(names, *name, "limit");
      read_limit(name->text("limit"), *limit, usual_per);
    }
    if (const Node* overrides = node.find("overrides")) {
      for (const Node* item : overrides->items("overrides")) {
        read_override(*item);
      }
    }
    return std::move(policy_);
  }

 private:
  void read_modes(const Node& node) {
    if (const Node* mode = node.find("mode")) {
      policy_.shadow = mode->choice("mode", Words{"enforce", "shadow"}) == 1;
    }
    if (const Node* fallback = node.find("fallback")) {
      policy_.fallback_to_ip = fallback->choice("fallback", Words{"ip"}) == 0;
    }
    read_failure_mode(node, policy_.on_store_error);
  }

  // An attribute needs no declaration, so a slip would silently count by one that nobody sends.
  void check_spelling(const Node& node, const std::string& name) {
    std::vector<std::string_view> known;
    for (const policy::Attribute& attribute : set_.attributes) {
      if (attribute.declared) {
        known.emplace_back(attribute.name);
      }
    }
    if (const std::string advice = suggest(name, known); advice.starts_with("did you mean")) {
      warnings_.push_back(
          {node.place(), fmt::format("attribute {} is not under attributes; {}", quote(name), advice)});
    }
  }

  AttributeId use_attribute(const Node& name) {
    const std::string& text = read_name(name, "attribute");
    if (!set_.attribute_ids.contains(text)) {
      check_spelling(name, text);
    }
    const AttributeId id = read_attribute_name(name, set_);
    if (std::ranges::find(policy_.reads, id) == policy_.reads.end()) {
      policy_.reads.push_back(id);
    }
    return id;
  }

  std::vector<AttributeId> read_per(const Node& node) {
    const std::vector<const Node*> names =
        node.kind() == Node::Kind::null ? std::vector<const Node*>() : node.items("per");
    if (names.size() == 1 && says(*names.front(), "global")) {
      return {};
    }
    if (names.empty() || names.size() > max_subject_parts) {
      node.fail(fmt::format("per lists {} attributes; name 1 to {}, or write global", names.size(),
                            max_subject_parts));
    }
    std::vector<AttributeId> per;
    for (const Node* name : names) {
      const AttributeId id = use_attribute(*name);
      if (says(*name, "global") || std::ranges::find(per, id) != per.end()) {
        name->fail(fmt::format("{} adds nothing to this list; remove it", quote(name->text("per"))));
      }
      per.push_back(id);
    }
    return per;
  }

  void warn(const Node& node, const Limit& limit, std::string_view message) {
    warnings_.push_back(
        {node.place(), fmt::format("limit '{}' of policy '{}' {}", limit.name, policy_.name, message)});
  }

  void read_limit(const std::string& name, const Node& node, const std::vector<AttributeId>& usual_per) {
    const Base& base = bases_.emplace_back(read_base(node));
    const Node* const per = node.find("per");
    Limit& limit = policy_.limits.emplace_back(Limit{.name = name});
    limit.per = per != nullptr ? read_per(*per) : usual_per;
    limit.base = make_tier(node, limit, base.rule);
    read_extras(node, base.rule.algorithm, limit);
    if (base.rule.algorithm == Algorithm::fixed_window &&
        std::ranges::find(limit.per, policy::ip_attribute) != limit.per.end()) {
      warn(node, limit,
           "is a fixed window per ip, so a client can send twice its count across a boundary, and "
           "all refused clients return at once; use sliding_counter");
    }
  }

  Tier make_tier(const Node& node, const Limit& limit, const std::optional<Rule>& rule) {
    if (rule && rule->algorithm == Algorithm::sliding_log && rule->count > long_log) {
      warn(node, limit,
           "is a sliding log above 10,000, and stores an entry for each request; use sliding_counter");
    }
    return tier_of(limit, rule);
  }

  policy::Condition read_condition(const Node& name, const Node& node) {
    policy::Condition condition{.attribute = use_attribute(name)};
    const std::vector<const Node*> values =
        node.kind() == Node::Kind::null ? std::vector{&node} : node.items("a condition");
    const policy::Attribute& attribute = set_.attributes[condition.attribute];
    condition.text = attribute.name + " is ";
    if (values.size() != 1 || attribute.secret) {
      condition.text += fmt::format("one of {}", values.size());
    } else {
      condition.text +=
          values[0]->kind() == Node::Kind::null ? "absent" : quote(values[0]->text("a value to match"));
    }
    for (const Node* item : values) {
      if (item->kind() == Node::Kind::null) {
        condition.if_absent = true;
      } else if (condition.attribute == policy::ip_attribute) {
        read_ranges(*item, condition.ranges);
      } else {
        std::string value = item->text("a value to match");
        clean_value(condition.attribute, attribute, value);
        condition.if_absent = condition.if_absent || value.empty();
        condition.values.insert(std::move(value));
      }
    }
    return condition;
  }

  void read_override(const Node& node) {
    node.allow_keys("an override", {"when", "limits"});
    const Node* const when = node.find("when");
    const Node* const limits = node.find("limits");
    if (when == nullptr || when->entries("when").empty() || limits == nullptr ||
        limits->kind() == Node::Kind::null) {
      node.fail(
          "an override needs when and limits; write it like {when: {plan: pro}, limits: {minute: 500/min}}");
    }
    const auto conditions = std::make_shared<std::vector<policy::Condition>>();
    for (const auto& [name, values] : when->entries("when")) {
      conditions->push_back(read_condition(*name, *values));
    }
    if (says(*limits, "unlimited")) {
      for (Limit& limit : policy_.limits) {
        limit.overrides.add({.when = conditions});
      }
      return;
    }
    for (const auto& [key, changed] : limits->entries("an override's limits, unless `unlimited`,")) {
      const auto index = static_cast<std::size_t>(key->require(policy_.find_limit(key->text("limit"))) -
                                                  policy_.limits.data());
      Limit& limit = policy_.limits[index];
      Tier tier = make_tier(*changed, limit, read_changed(*changed, bases_[index]));
      tier.when = conditions;
      limit.overrides.add(std::move(tier));
    }
  }

  policy::PolicySet& set_;
  std::vector<Warning>& warnings_;
  Policy policy_;
  std::vector<Base> bases_;  // By limit.
};

}  // namespace

Result<Tier> read_tier(const policy::PolicySet& set, std::string_view policy, std::string_view limit,
                       std::string numbers) {
  const Result<policy::PolicyId> id = set.find_policy(policy);
  const Result<const Limit*> found = id ? set.policies[*id].find_limit(limit) : id.error();
  if (!found) {
    return found.error();
  }
  Base base{.rule = (*found)->base.rule.value_or(Rule{})};
  base.zone = base.rule.calendar ? base.rule.calendar->zone() : base.zone;
  try {
    return tier_of(**found, read_changed(Document(std::move(numbers)).root(), base));
  } catch (const Fault& fault) {
    return Error{"bad_limit", fmt::format("limit '{}' of policy '{}': {}", limit, policy, fault.what())};
  }
}

void read_capacity(const Node& node, Rule& rule) {
  const auto only_for = [&](std::string_view key, Algorithm algorithm) {
    const Node* const value = node.find(key);
    if (value != nullptr && rule.algorithm != algorithm) {
      value->fail(fmt::format("{} belongs to {}, and this limit is a {}; remove it, or change the algorithm",
                              key, to_string(algorithm), to_string(rule.algorithm)));
    }
    return value;
  };
  if (const Node* burst = only_for("burst", Algorithm::token_bucket)) {
    rule.capacity = burst->number("burst", 0, algorithms::max_count);
    if (rule.count == 0 && rule.capacity > 0) {
      burst->fail("a zero rate never refills its burst; remove burst, or raise the rate");
    }
    if (rule.count > 0 && rule.capacity == 0) {
      burst->fail("burst is 0; use 1 or more");
    }
  }
  if (const Node* queue = only_for("queue", Algorithm::leaky_bucket)) {
    rule.capacity = queue->number("queue", 0, algorithms::max_count) + 1;
  }
  if (const Node* most = only_for("max", Algorithm::concurrency)) {
    rule.count = rule.capacity = most->number("max", 0, algorithms::max_count);
  }
  if (rule.algorithm == Algorithm::leaky_bucket && rule.count == 0) {
    node.fail(
        "a leaky bucket with a zero rate never drains; raise the rate, or refuse all with a token_bucket");
  }
  using algorithms::Wide;
  if (is_bucket(rule.algorithm) &&
      Wide{rule.capacity} * rule.window.count() > Wide{algorithms::max_drain_time.count()} * rule.count) {
    node.fail("this bucket takes over 100 years to drain; lower its burst or queue, or raise the rate");
  }
}

const std::string& read_name(const Node& node, std::string_view what) {
  const std::string& name = node.text(what);
  if (!is_word(name, "_-.") || name.size() > max_name_length) {
    node.fail(fmt::format("{} is not a valid {} name; use 1 to {} ASCII letters, digits, '_', '-' and '.'",
                          quote(name), what, max_name_length));
  }
  return name;
}

AttributeId read_attribute_name(const Node& node, policy::PolicySet& set) {
  const std::string& name = read_name(node, "attribute");
  for (const policy::Attribute& attribute : set.attributes) {
    if (attribute.name != name && equal_ignoring_case(attribute.name, name)) {
      node.fail(fmt::format("attribute {} differs from '{}' only in case; spell them alike", quote(name),
                            attribute.name));
    }
  }
  return set.intern(name);
}

void read_ranges(const Node& node, std::vector<net::IpRange>& ranges) {
  const std::string& text = node.text("an address range");
  if (const std::optional<net::IpRange> range = net::IpRange::parse(text)) {
    ranges.push_back(*range);
    return;
  }
  const std::vector<net::IpRange> named = policy::named_ranges(text);
  if (named.empty()) {
    node.fail(fmt::format("{} is not an address range; write one like 10.0.0.0/8, or cloudflare or private",
                          quote(text)));
  }
  ranges.insert(ranges.end(), named.begin(), named.end());
}

void read_policies(const Node& section, policy::PolicySet& set, std::vector<Warning>& warnings) {
  StringSet names;
  for (const auto& [name, policy] : section.entries("policies")) {
    claim_name(names, *name, "policy");
    set.policy_ids.emplace(name->text("policy"), set.policies.size());
    set.policies.push_back(PolicyReader(set, warnings).read(*name, *policy));
  }
}

}  // namespace penstock::config
