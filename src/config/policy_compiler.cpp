#include "config/policy_compiler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace penstock::config {
namespace {

using algorithms::Rule;
using policy::AttributeId;

constexpr std::size_t max_subject_parts = 16;
constexpr std::int64_t long_log_entries = 10'000;

// Header parsers ignore case, so names must differ in more than case.
void add_unique_name(StringMap<std::string>& taken, const Text& name, std::string_view what) {
  if (const auto [first, added] = taken.emplace(lowered(check_name(name, what)), name.value); !added) {
    name.fail(fmt::format("{} {} {}; rename it", what, quote(name.value),
                          first->second == name.value ? "is repeated" : "differs from another only in case"));
  }
}

class PolicyCompiler {
 public:
  PolicyCompiler(policy::PolicySet& set, std::vector<Warning>& warnings) : set_(set), warnings_(warnings) {}

  policy::Policy compile(const PolicySpec& spec) {
    policy_ = {.name = spec.name.value,
               .shadow = spec.shadow,
               .fallback = spec.fallback,
               .resettable = spec.resettable,
               .on_store_error = spec.on_store_error};
    if (spec.store) {
      policy_.store = find_store(*spec.store);
    }
    if (spec.limits.empty()) {
      spec.name.fail(fmt::format("policy '{}' has no limits; add some, such as limits: {{minute: 100/min}}",
                                 policy_.name));
    }
    if (spec.limits.size() > store::max_keys) {
      spec.name.fail(
          fmt::format("policy '{}' has too many limits; use {} at most", policy_.name, store::max_keys));
    }
    const std::vector<AttributeId> default_per =
        spec.per ? compile_per(*spec.per) : std::vector{policy::ip_attribute};
    StringMap<std::string> names;
    for (const LimitSpec& limit : spec.limits) {
      add_unique_name(names, limit.name, "limit");
      add_limit(limit, default_per);
    }
    for (const OverrideSpec& change : spec.overrides) {
      add_override(change);
    }
    return std::move(policy_);
  }

 private:
  // An attribute needs no declaration, so a misspelling would silently count by one that nobody sends.
  void check_spelling(const Text& name) {
    std::vector<std::string_view> declared;
    for (const policy::Attribute& attribute : set_.attributes) {
      if (attribute.declared) {
        declared.emplace_back(attribute.name);
      }
    }
    if (!nearest_word(name.value, declared).empty()) {
      warnings_.push_back({name.place, fmt::format("attribute {} is not under attributes; {}",
                                                   quote(name.value), suggest(name.value, declared))});
    }
  }

  [[nodiscard]] store::StoreId find_store(const Text& name) const {
    const auto found = set_.stores.ids.find(name.value);
    if (found == set_.stores.ids.end()) {
      std::vector<std::string_view> names;
      for (const auto& [known, id] : set_.stores.ids) {
        names.emplace_back(known);
      }
      const bool is_misspelt = !nearest_word(name.value, names).empty();
      name.fail(fmt::format("there is no store {}; {}", quote(name.value),
                            is_misspelt ? suggest(name.value, names)
                                        : "add it under stores, and restart if Penstock is running"));
    }
    return found->second;
  }

  AttributeId use_attribute(const Text& name) {
    if (!set_.attribute_ids.contains(check_name(name, "attribute"))) {
      check_spelling(name);
    }
    const AttributeId id = intern_attribute(name, set_);
    if (std::ranges::find(policy_.reads, id) == policy_.reads.end()) {
      policy_.reads.push_back(id);
    }
    return id;
  }

  std::vector<AttributeId> compile_per(const TextList& list) {
    const std::vector<Text>& names = list.value;
    if (names.size() == 1 && equal_ignoring_case(names.front().value, "global")) {
      return {};
    }
    if (names.empty() || names.size() > max_subject_parts) {
      list.fail(fmt::format("per lists {} attributes; name 1 to {}, or write global", names.size(),
                            max_subject_parts));
    }
    std::vector<AttributeId> per;
    for (const Text& name : names) {
      const AttributeId id = use_attribute(name);
      if (equal_ignoring_case(name.value, "global") || std::ranges::find(per, id) != per.end()) {
        name.fail(fmt::format("{} adds nothing to this list; remove it", quote(name.value)));
      }
      per.push_back(id);
    }
    return per;
  }

  void warn(Place place, const policy::Limit& limit, std::string_view message) {
    warnings_.push_back(
        {place, fmt::format("limit '{}' of policy '{}' {}", limit.name, policy_.name, message)});
  }

  void warn_of_long_log(Place place, const policy::Limit& limit, const std::optional<Rule>& rule) {
    if (rule && of(*rule).storage == algorithms::Storage::log && rule->count > long_log_entries) {
      warn(place, limit,
           "is a sliding log above 10,000, and stores an entry for each request; use sliding_counter");
    }
  }

  AttributeId compile_count_from(const Text& name, const NumbersSpec& numbers) {
    const AttributeId id = use_attribute(name);
    if (id < policy::builtin_attributes) {
      name.fail(fmt::format("{} is never a number; name an attribute of your own", quote(name.value)));
    }
    if (numbers.burst) {
      name.fail("with count_from, the burst follows the count; remove burst");
    }
    if (numbers.rate && numbers.rate->value.find('.') < numbers.rate->value.find('/')) {
      name.fail("count_from replaces a whole count; write the rate without a decimal one");
    }
    return id;
  }

  AttributeId compile_anchor_from(const Text& name, const LimitSpec& spec) {
    if (spec.algorithm != Algorithm::fixed_window) {
      name.fail("anchor_from says where a fixed window starts; add algorithm: fixed_window, or remove it");
    }
    if (spec.anchor) {
      name.fail("anchor and anchor_from both say where a period starts; keep one");
    }
    if (!name.value.empty() && is_digit(name.value.front())) {
      name.fail(
          "anchor_from names the attribute that holds each subject's date, and is not a date itself; "
          "write it like anchor_from: subscribed_at");
    }
    const AttributeId id = use_attribute(name);
    if (id < policy::builtin_attributes) {
      name.fail(fmt::format("{} is never a time; name an attribute of your own", quote(name.value)));
    }
    return id;
  }

  void add_limit(const LimitSpec& spec, const std::vector<AttributeId>& default_per) {
    policy::Limit& limit = policy_.limits.emplace_back(compile_limit(spec));
    const Rule rule = limit.base.rule.value_or(Rule{});
    limit.per = spec.per ? compile_per(*spec.per) : default_per;
    if (spec.count_from) {
      limit.count_from = compile_count_from(*spec.count_from, spec.numbers);
    }
    limit.reads = limit.per;
    if (limit.count_from) {
      limit.reads.push_back(*limit.count_from);
    }
    if (spec.anchor_from) {
      limit.reads.push_back(limit.anchor_from.emplace(compile_anchor_from(*spec.anchor_from, spec)));
    }
    if (!limit.unit.empty() && std::ranges::count(set_.units, limit.unit) == 0) {
      set_.units.push_back(limit.unit);
    }
    for (const AttributeId id : limit.reads) {
      set_.attributes[id].needs_single_value = true;
    }
    warn_of_long_log(spec.numbers.place, limit, rule);
    if (spec.unit && !limit.unit.empty() &&
        !nearest_word(limit.unit, std::array{policy::default_unit}).empty()) {
      warn(spec.unit->place, limit,
           fmt::format("counts '{}', which a plain check never charges; to count requests, remove unit",
                       limit.unit));
    }
    if (rule.algorithm == Algorithm::fixed_window &&
        std::ranges::find(limit.per, policy::ip_attribute) != limit.per.end()) {
      warn(spec.numbers.place, limit,
           "is a fixed window per ip, so a client can send twice its count across a boundary, and "
           "all refused clients return at once; use sliding_counter");
    }
  }

  policy::Condition compile_condition(const ConditionSpec& spec) {
    policy::Condition condition{.attribute = use_attribute(spec.attribute)};
    const policy::Attribute& attribute = set_.attributes[condition.attribute];
    condition.text = attribute.name + " is ";
    if (spec.values.size() != 1 || attribute.secret) {
      condition.text += fmt::format("one of {}", spec.values.size());
    } else {
      const std::optional<std::string>& only = spec.values.front().value;
      condition.text += only ? quote(*only) : "absent";
    }
    for (const auto& [given, place] : spec.values) {
      if (!given) {
        condition.if_absent = true;
      } else if (condition.attribute == policy::ip_attribute) {
        add_ranges({*given, place}, condition.ranges);
      } else {
        std::string value = *given;
        clean_value(condition.attribute, attribute, value);
        condition.if_absent = condition.if_absent || value.empty();
        // YAML also spells a flag True or TRUE, and JSON never does.
        if ((equal_ignoring_case(value, "true") || equal_ignoring_case(value, "false")) &&
            std::ranges::any_of(attribute.sources, &policy::Source::is_verified)) {
          condition.values.insert(lowered(value));
        }
        condition.values.insert(std::move(value));
      }
    }
    return condition;
  }

  void add_override(const OverrideSpec& spec) {
    if (spec.when.empty()) {
      throw ConfigError(spec.place, std::string(incomplete_override));
    }
    const auto conditions = std::make_shared<std::vector<policy::Condition>>();
    for (const ConditionSpec& condition : spec.when) {
      conditions->push_back(compile_condition(condition));
    }
    for (policy::Limit& limit : spec.unlimited ? std::span(policy_.limits) : std::span<policy::Limit>()) {
      limit.overrides.add({.when = conditions});
      note_reads(*conditions, limit);
    }
    for (const auto& [name, numbers] : spec.limits) {
      const auto index = require_at(name.place, policy_.find_limit(name.value)) - policy_.limits.data();
      policy::Limit& limit = policy_.limits[static_cast<std::size_t>(index)];
      policy::LimitValues values = compile_override(limit, numbers);
      warn_of_long_log(numbers.place, limit, values.rule);
      if (is_hidden(*conditions, limit)) {
        warn(name.place, limit,
             "has an earlier override that matches the same requests, and the first one wins; move this one "
             "up, or remove it");
      }
      values.when = conditions;
      limit.overrides.add(std::move(values));
      note_reads(*conditions, limit);
    }
  }

  // Whether an earlier override of the limit takes every request that meets these conditions. Only conditions
  // with one plain value are examined.
  [[nodiscard]] bool is_hidden(const std::vector<policy::Condition>& conditions, const policy::Limit& limit) {
    sample_.reset(set_.attributes.size());
    for (const policy::Condition& condition : conditions) {
      if (condition.values.size() != 1 || condition.if_absent) {
        return false;
      }
      sample_.values[condition.attribute] = *condition.values.begin();
    }
    const policy::LimitValues* const earlier = limit.overrides.find(sample_);
    return earlier != nullptr && std::ranges::all_of(*earlier->when, [&](const policy::Condition& one) {
             return sample_.has(one.attribute);
           });
  }

  static void note_reads(const std::vector<policy::Condition>& conditions, policy::Limit& limit) {
    for (const policy::Condition& condition : conditions) {
      if (std::ranges::find(limit.reads, condition.attribute) == limit.reads.end()) {
        limit.reads.push_back(condition.attribute);
      }
    }
  }

  policy::PolicySet& set_;
  std::vector<Warning>& warnings_;
  policy::Policy policy_;
  policy::AttributeValues sample_;
};

}  // namespace

AttributeId intern_attribute(const Text& name, policy::PolicySet& set) {
  check_name(name, "attribute");
  for (const policy::Attribute& attribute : set.attributes) {
    if (attribute.name != name.value && equal_ignoring_case(attribute.name, name.value)) {
      name.fail(fmt::format("attribute {} differs from '{}' only in case; spell them alike",
                            quote(name.value), attribute.name));
    }
  }
  return set.intern(name.value);
}

void add_ranges(const Text& text, std::vector<net::IpRange>& ranges) {
  if (const std::optional<net::IpRange> range = net::IpRange::parse(text.value)) {
    ranges.push_back(*range);
    return;
  }
  const std::vector<net::IpRange> named = policy::named_ranges(text.value);
  if (named.empty()) {
    text.fail(fmt::format("{} is not an address range; write one like 10.0.0.0/8, or cloudflare or private",
                          quote(text.value)));
  }
  ranges.insert(ranges.end(), named.begin(), named.end());
}

void compile_policies(const std::vector<PolicySpec>& specs, policy::PolicySet& set,
                      std::vector<Warning>& warnings) {
  StringMap<std::string> names;
  for (const PolicySpec& spec : specs) {
    add_unique_name(names, spec.name, "policy");
    set.policy_ids.emplace(spec.name.value, set.policies.size());
    set.policies.push_back(PolicyCompiler(set, warnings).compile(spec));
  }
}

}  // namespace penstock::config
