#include "policy_tests/expectation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/text.hpp"
#include "engine/headers.hpp"
#include "engine/refusal.hpp"
#include "policy/rate.hpp"

namespace penstock::policy_tests {
namespace {

using config::Node;
using engine::LimitVerdict;
using policy::PolicySet;
using Names = std::vector<std::string_view>;

// Checks a value in the file, and returns it in the spelling that is compared.
using Read = std::string (*)(const Node& value, std::string_view field, const PolicySet& set);

template <typename Source>
struct Field {
  std::string_view name;
  Read read;
  std::string (*observe)(const Source&);
  Scope scope = Scope::repetition;
};

// A test's store never fails, so store_unavailable is not among the reasons.
constexpr std::array<std::string_view, 4> reasons{"ok", "limited", "blocked", "cost_too_high"};
constexpr std::array<std::string_view, 4> errors{"missing_attribute", "bad_attribute", "hold_required",
                                                 "too_many_limits"};
constexpr std::array<std::string_view, 7> header_names{
    "Retry-After",       "Cache-Control", "X-RateLimit-Limit", "X-RateLimit-Remaining",
    "X-RateLimit-Reset", "RateLimit",     "RateLimit-Policy"};
constexpr std::string_view error_field = "error";
constexpr std::string_view absent = "null";

std::string format_flag(bool flag) { return flag ? "true" : "false"; }

// Unlike quote(), this cuts nothing off, so two long values cannot pass for equal.
std::string in_quotes(std::string_view text) { return fmt::format("'{}'", text); }

std::string format_names(const std::set<std::string_view>& names) {
  return fmt::format("[{}]", fmt::join(names, ", "));
}

std::string format_percentages(std::vector<std::int64_t> percentages) {
  if (percentages.size() > max_events) {
    return fmt::format("(over {} of them)", max_events);
  }
  std::ranges::sort(percentages);
  return percentages.empty() ? "[]" : fmt::format("[{}%]", fmt::join(percentages, "%, "));
}

Names limit_names(const PolicySet& set) {
  std::set<std::string_view> names;
  for (const policy::Policy& policy : set.policies) {
    for (const policy::Limit& limit : policy.limits) {
      names.insert(limit.name);
    }
  }
  return {names.begin(), names.end()};
}

const std::string& read_name(const Node& value, std::string_view what, const Names& names) {
  const std::string& name = value.text(what);
  if (std::ranges::find(names, name) == names.end()) {
    value.fail(fmt::format("there is no {} {}; {}", what, quote(name), suggest(name, names)));
  }
  return name;
}

std::string read_flag(const Node& value, std::string_view field, const PolicySet& /*set*/) {
  return format_flag(value.flag(field));
}

std::string read_count(const Node& value, std::string_view field, const PolicySet& /*set*/) {
  return std::to_string(value.number(field, 0, algorithms::max_count));
}

std::string read_text(const Node& value, std::string_view field, const PolicySet& /*set*/) {
  return value.kind() == Node::Kind::null ? std::string(absent) : in_quotes(value.text(field));
}

std::string read_status(const Node& value, std::string_view field, const PolicySet& /*set*/) {
  return std::to_string(value.number(field, 200, 599));
}

std::string read_subject(const Node& value, std::string_view field, const PolicySet& /*set*/) {
  if (value.kind() == Node::Kind::null || value.text(field).empty()) {
    value.fail("subject is empty, but every limit has one; write it like tenant=acme, or global");
  }
  return in_quotes(value.text(field));
}

std::string read_duration(const Node& value, std::string_view field, const PolicySet& /*set*/) {
  return format_wait(value.require(policy::parse_duration(value.text(field), true)));
}

std::string read_wait(const Node& value, std::string_view field, const PolicySet& set) {
  return equal_ignoring_case(value.text(field), "never") ? format_wait(std::nullopt)
                                                         : read_duration(value, field, set);
}

std::string read_reason(const Node& value, std::string_view field, const PolicySet& /*set*/) {
  if (const std::optional<std::int64_t> status =
          value.kind() == Node::Kind::scalar ? parse_digits(value.text(field)) : std::nullopt) {
    value.fail(fmt::format("{0} is no reason; for an HTTP status, write expect: {{status: {0}}}", *status));
  }
  return std::string(reasons.at(value.choice(field, reasons)));
}

std::string read_error(const Node& value, std::string_view field, const PolicySet& /*set*/) {
  return std::string(errors.at(value.choice(field, errors)));
}

const policy::Policy& find_policy(const Node& name, const PolicySet& set) {
  return set.policies[name.require(set.find_policy(name.text("a policy's name")))];
}

std::string read_policy(const Node& value, std::string_view /*field*/, const PolicySet& set) {
  return find_policy(value, set).name;
}

std::string read_policies(const Node& list, std::string_view field, const PolicySet& set) {
  std::set<std::string_view> names;
  for (const Node* name : list.items(field)) {
    names.insert(find_policy(*name, set).name);
  }
  return format_names(names);
}

std::string read_shadow_policies(const Node& list, std::string_view field, const PolicySet& set) {
  if (std::ranges::none_of(set.policies, &policy::Policy::shadow)) {
    list.fail("no policy has mode: shadow, so shadow_refusals tests nothing; remove it, or expect a reason");
  }
  for (const Node* name : list.items(field)) {
    if (const policy::Policy& policy = find_policy(*name, set); !policy.shadow) {
      name->fail(
          fmt::format("policy {} is enforced, so it is never among shadow_refusals; expect a reason instead",
                      quote(policy.name)));
    }
  }
  return read_policies(list, field, set);
}

std::string read_route(const Node& value, std::string_view field, const PolicySet& set) {
  Names matches;
  for (const policy::Route& route : set.routes.all()) {
    matches.emplace_back(route.match);
  }
  return value.kind() == Node::Kind::null ? std::string(absent) : read_name(value, field, matches);
}

std::set<std::int64_t> notified_percentages(const PolicySet& set) {
  std::set<std::int64_t> percentages;
  for (const policy::Policy& policy : set.policies) {
    for (const policy::Limit& limit : policy.limits) {
      percentages.insert(limit.notify.begin(), limit.notify.end());
    }
  }
  percentages.erase(0);  // Zeros pad each limit's list.
  return percentages;
}

std::string read_percentages(const Node& list, std::string_view field, const PolicySet& set) {
  const std::set<std::int64_t> notified = notified_percentages(set);
  if (notified.empty()) {
    list.fail("no limit has notify, so events tests nothing; remove it, or give a limit notify");
  }
  std::vector<std::int64_t> percentages;
  for (const Node* item : list.items(field)) {
    percentages.push_back(item->require(policy::parse_percentage(item->text(field))));
    if (!notified.contains(percentages.back())) {
      item->fail(
          fmt::format("no limit notifies at {}%; use {}%", percentages.back(), fmt::join(notified, "% or ")));
    }
  }
  if (percentages.size() > max_events) {
    list.fail(fmt::format("events has over {} percentages; split the step", max_events));
  }
  return format_percentages(std::move(percentages));
}

std::string observe_status(const Answer& answer) {
  const engine::Verdict& verdict = answer.job.verdict;
  return std::to_string(verdict.allowed() ? http_status(verdict.reason)
                                          : engine::RefusalResponse(answer.job, answer.set).status());
}

std::string observe_route(const Answer& answer) {
  const policy::Route* const route = answer.resolver.routes().first;
  return route != nullptr ? route->match : std::string(absent);
}

std::string observe_policies(const Answer& answer) {
  std::set<std::string_view> names;
  for (const policy::PolicyId id : answer.resolver.policies()) {
    names.insert(answer.set.policies[id].name);
  }
  return format_names(names);
}

std::string observe_shadow_refusals(const Answer& answer) {
  std::set<std::string_view> names;
  for (const LimitVerdict& limit : answer.job.verdict.limits) {
    if (!limit.request->enforced() && !limit.admits()) {
      names.insert(limit.request->policy);
    }
  }
  return format_names(names);
}

std::string observe_header(const Answer& answer, std::string_view wanted) {
  const engine::Verdict& verdict = answer.job.verdict;
  const policy::HeaderStyles styles = verdict.allowed()
                                          ? answer.set.headers
                                          : engine::RefusalResponse(answer.job, answer.set).header_styles();
  std::string lines;
  std::string found(absent);
  engine::for_each_header(verdict, styles, lines, [&](std::string_view name, std::string_view value) {
    if (name == wanted) {
      found = in_quotes(value);
    }
  });
  return found;
}

constexpr Field<Answer> reason_field{"reason", read_reason, [](const Answer& answer) {
                                       return std::string(to_string(answer.job.verdict.reason));
                                     }};

constexpr Field<Answer> error_code_field{error_field, read_error, [](const Answer& answer) {
                                           return answer.error.value_or(Error{"none", ""}).code;
                                         }};

constexpr Field<Answer> events_field{
    "events", read_percentages, [](const Answer& answer) { return format_percentages(answer.thresholds); },
    Scope::step};

constexpr auto decision_fields = std::to_array<Field<Answer>>({
    reason_field,
    {"allowed", read_flag, [](const Answer& answer) { return format_flag(answer.job.verdict.allowed()); }},
    {"status", read_status, observe_status},
    {"retry_after", read_wait,
     [](const Answer& answer) { return format_wait(answer.job.verdict.retry_after); }},
    {"delay", read_duration, [](const Answer& answer) { return format_wait(answer.job.verdict.delay); }},
    {"route", read_route, observe_route},
    {"policies", read_policies, observe_policies},
    {"shadow_refusals", read_shadow_policies, observe_shadow_refusals},
    events_field,
    error_code_field,
});

// These describe the binding limit, or under `limits` the one that is named.
constexpr auto limit_fields = std::to_array<Field<LimitVerdict>>({
    {"allowed", read_flag, [](const LimitVerdict& limit) { return format_flag(limit.admits()); }},
    {"policy", read_policy, [](const LimitVerdict& limit) { return std::string(limit.request->policy); }},
    {"limit", read_count, [](const LimitVerdict& limit) { return std::to_string(limit.limit()); }},
    {"subject", read_subject,
     [](const LimitVerdict& limit) { return in_quotes(limit.request->key.subject()); }},
    {"remaining", read_count,
     [](const LimitVerdict& limit) { return std::to_string(limit.remaining.count); }},
    {"used", read_count, [](const LimitVerdict& limit) { return std::to_string(limit.used()); }},
    {"overage_used", read_count,
     [](const LimitVerdict& limit) { return std::to_string(limit.overage_used().value_or(0)); }},
    {"reset_after", read_duration,
     [](const LimitVerdict& limit) { return format_wait(limit.remaining.reset_after); }},
});

template <typename Fields>
void append_names(Names& names, const Fields& fields) {
  for (const auto& field : fields) {
    if (std::ranges::find(names, field.name) == names.end()) {
      names.push_back(field.name);
    }
  }
}

// Returns the entries of a map that has only these keys, and at least one.
const std::vector<Node::Entry>& read_entries(const Node& map, std::string_view what, const Names& keys) {
  map.allow_keys(what, keys);
  if (map.entries(what).empty()) {
    map.fail(fmt::format("{} is empty, and so tests nothing; {}", what, suggest("", keys)));
  }
  return map.entries(what);
}

Expectation expect_field(const Field<Answer>& field, const Node& value, const PolicySet& set) {
  return {std::string(field.name), field.read(value, field.name, set), field.observe, field.scope};
}

// A decision's `limit` is a number, and a refusal's is a name. A test may expect either.
Field<LimitVerdict> choose_limit_field(std::string_view name, const Node& value, const PolicySet& set) {
  if (name == "limit" && (!policy::parse_count(value.text(name)) ||
                          std::ranges::count(limit_names(set), value.text(name)) > 0)) {
    return {name,
            [](const Node& node, std::string_view what, const PolicySet& policies) {
              return read_name(node, what, limit_names(policies));
            },
            [](const LimitVerdict& limit) { return std::string(limit.request->name); }};
  }
  return *std::ranges::find(limit_fields, name, &Field<LimitVerdict>::name);
}

// A shadow policy's limit never binds, so `policy` and `limit` must be able to mean an enforced one.
void require_enforced(std::string_view field, const Node& value, const PolicySet& set) {
  const std::string& name = value.text(field);
  bool is_shadow = false;
  for (const policy::Policy& policy : set.policies) {
    if (field == "policy" ? policy.name == name : static_cast<bool>(policy.find_limit(name))) {
      if (!policy.shadow) {
        return;
      }
      is_shadow = true;
    }
  }
  if (is_shadow) {
    value.fail(fmt::format("{} {} is in shadow, so it never binds; test it under limits or shadow_refusals",
                           field, quote(name)));
  }
}

Expectation expect_of_binding_limit(std::string_view name, const Node& value, const PolicySet& set) {
  if (name == "policy" || name == "limit") {
    require_enforced(name, value, set);
  }
  const Field<LimitVerdict> field = choose_limit_field(name, value, set);
  return {std::string(name), field.read(value, name, set), [field](const Answer& answer) {
            const LimitVerdict* const binding = answer.job.verdict.binding;
            return binding != nullptr ? field.observe(*binding) : "nothing (no enforced limit applied)";
          }};
}

// Checks a key of `limits`, which is LIMIT or POLICY/LIMIT.
const std::string& read_limit_key(const Node& key, const PolicySet& set) {
  const std::string& text = key.text("a limit");
  if (text.find('/') == std::string::npos) {
    return read_name(key, "limit", limit_names(set));
  }
  std::string_view limit = text;
  const policy::PolicyId id = key.require(set.find_policy(take_until(limit, '/')));
  static_cast<void>(key.require(set.policies[id].find_limit(limit)));
  return text;
}

std::string observe_named_limit(const Answer& answer, std::string_view key,
                                const Field<LimitVerdict>& field) {
  const LimitVerdict* found = nullptr;
  for (const LimitVerdict& limit : answer.job.verdict.limits) {
    if (key != limit.request->name &&
        key != fmt::format("{}/{}", limit.request->policy, limit.request->name)) {
      continue;
    }
    if (found != nullptr) {
      return fmt::format("ambiguous (write {0}/{2} or {1}/{2})", found->request->policy,
                         limit.request->policy, key);
    }
    found = &limit;
  }
  return found != nullptr ? field.observe(*found) : "nothing (this limit did not apply)";
}

void read_limits(const Node& limits, const PolicySet& set, std::vector<Expectation>& expectations) {
  if (limits.entries("limits").empty()) {
    limits.fail("limits is empty, and so tests nothing; write it like {minute: {remaining: 4}}");
  }
  Names keys;
  append_names(keys, limit_fields);
  for (const auto& [key, fields] : limits.entries("limits")) {
    const std::string& limit = read_limit_key(*key, set);
    for (const auto& [name, value] : read_entries(*fields, "limit " + quote(limit), keys)) {
      const Field<LimitVerdict> field =
          *std::ranges::find(limit_fields, name->text("a field"), &Field<LimitVerdict>::name);
      expectations.push_back(
          {fmt::format("{}.{}", limit, field.name), field.read(*value, field.name, set),
           [limit, field](const Answer& answer) { return observe_named_limit(answer, limit, field); }});
    }
  }
}

void read_headers(const Node& headers, const PolicySet& set, std::vector<Expectation>& expectations) {
  if (headers.entries("headers").empty()) {
    headers.fail("headers is empty, and so tests nothing; write it like {Retry-After: 60}");
  }
  for (const auto& [key, value] : headers.entries("headers")) {
    const std::string_view name = header_names.at(key->choice("header", header_names));
    expectations.push_back({std::string(name), read_text(*value, name, set),
                            [name](const Answer& answer) { return observe_header(answer, name); }});
  }
}

Expectation read_word(const Node& word, const PolicySet& set) {
  Names words(reasons.begin(), reasons.end());
  words.insert(words.end(), errors.begin(), errors.end());
  return expect_field(word.choice("reason", words) < reasons.size() ? reason_field : error_code_field, word,
                      set);
}

std::vector<Expectation> read_for_check(const Node& expect, const PolicySet& set) {
  if (expect.kind() == Node::Kind::scalar) {
    return {read_word(expect, set)};
  }
  Names keys;
  append_names(keys, decision_fields);
  append_names(keys, limit_fields);
  keys.insert(keys.end(), {"limits", "headers"});
  std::vector<Expectation> expectations;
  for (const auto& [key, value] : read_entries(expect, "expect", keys)) {
    const std::string& name = key->text("a field");
    const auto* const field = std::ranges::find(decision_fields, name, &Field<Answer>::name);
    if (field != decision_fields.end()) {
      expectations.push_back(expect_field(*field, *value, set));
    } else if (name == "limits") {
      read_limits(*value, set, expectations);
    } else if (name == "headers") {
      read_headers(*value, set, expectations);
    } else {
      expectations.push_back(expect_of_binding_limit(name, *value, set));
    }
  }
  if (const Node* error = expect.find(error_field); error != nullptr && expectations.size() > 1) {
    error->fail("a check that ends in an error has no decision; expect the error alone");
  }
  return expectations;
}

std::string_view hold_field(Action action) { return action == Action::settle ? "settled" : "renewed"; }

}  // namespace

std::string format_wait(std::optional<Micros> wait) {
  if (!wait) {
    return "never";
  }
  return *wait == Micros::zero()
             ? "0s"
             : policy::format_duration(std::chrono::ceil<std::chrono::milliseconds>(*wait));
}

Expectation expect_open_hold(Action action, bool open) {
  return {std::string(hold_field(action)), format_flag(open),
          [](const Answer& answer) { return format_flag(answer.job.outcome().changed); }};
}

std::vector<Expectation> read_expectations(const Node& expect, Action action, const PolicySet& set) {
  if (action == Action::check) {
    return read_for_check(expect, set);
  }
  const std::string_view field = hold_field(action);
  if (expect.kind() == Node::Kind::scalar) {
    expect.fail(fmt::format("only a check has a reason; write expect: {{{}: true}}, or false", field));
  }
  read_entries(expect, "expect", action == Action::settle ? Names{field, events_field.name} : Names{field});
  const Node* const open = expect.find(field);
  std::vector<Expectation> expectations{expect_open_hold(action, open == nullptr || open->flag(field))};
  if (const Node* events = expect.find(events_field.name)) {
    expectations.push_back(expect_field(events_field, *events, set));
  }
  return expectations;
}

std::optional<std::string> find_mismatch(const std::vector<Expectation>& expectations, Scope scope,
                                         const Answer& answer) {
  std::vector<std::string> expected;
  std::vector<std::string> got;
  for (const Expectation& expectation : expectations) {
    if (expectation.scope != scope && !answer.error) {
      continue;
    }
    // After an error, the job has no fields to compare.
    const std::string observed =
        answer.error && expectation.field != error_field ? "" : expectation.observe(answer);
    if (observed != expectation.expected) {
      expected.push_back(expectation.field + " " + expectation.expected);
      got.push_back(expectation.field + " " + observed);
    }
  }
  if (answer.error && expectations.empty()) {
    expected.emplace_back("a decision");
  }
  if (expected.empty()) {
    return std::nullopt;
  }
  if (answer.error) {
    got = {fmt::format("error {}: {}", answer.error->code, answer.error->message)};
  }
  return fmt::format("expected {}, but got {}", fmt::join(expected, " and "), fmt::join(got, " and "));
}

}  // namespace penstock::policy_tests
