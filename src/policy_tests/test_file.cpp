#include "policy_tests/test_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "config/values.hpp"
#include "policy/path.hpp"
#include "policy/rate.hpp"

namespace penstock::policy_tests {
namespace {

using config::Node;
using policy::PolicySet;

constexpr std::array<std::string_view, 9> usual_methods{"GET",     "HEAD",    "POST",  "PUT",  "DELETE",
                                                        "CONNECT", "OPTIONS", "TRACE", "PATCH"};
constexpr std::array<std::string_view, 13> check_keys{
    "request", "policies", "host",    "attributes", "cost",      "times", "every",
    "hold",    "ticket",   "dry_run", "force",      "max_delay", "expect"};
constexpr std::array<std::string_view, 4> other_kinds{"wait", "wait_until", "settle", "renew"};

Micros read_duration(const Node& value, std::string_view key, bool allow_zero = true) {
  return value.require(policy::parse_duration(value.text(key), allow_zero));
}

Instant read_instant(const Node& value, std::string_view key) {
  const std::string& text = value.text(key);
  const bool is_date = text.size() == std::string_view("2026-01-31").size();
  const std::optional<Instant> time = parse_time(is_date ? text + "T00:00:00Z" : text);
  if (!time) {
    value.fail(
        fmt::format("{} is {}; give a time with its offset like 2026-01-31T09:30:00Z, or a date like "
                    "2026-01-31, up to 2199",
                    key, quote(text)));
  }
  return *time;
}

// A method that is close to a usual one is taken for a slip, since a route for any method would hide it.
void check_method(const Node& place, const std::string& method, const PolicySet& set) {
  if (!is_word(method, "-_")) {
    place.fail(fmt::format("{} is not a method; write the request like POST /login", quote(method)));
  }
  const auto is_it = [&](std::string_view known) { return equal_ignoring_case(known, method); };
  if (std::ranges::any_of(usual_methods, is_it) ||
      std::ranges::any_of(set.routes.distinct_methods(), is_it)) {
    return;
  }
  for (const std::string_view usual : usual_methods) {
    if (std::ranges::is_permutation(lowered(method), lowered(usual)) ||
        usual == nearest_word(method, usual_methods)) {
      place.fail(fmt::format("no route names the method {}; did you mean '{}'?", quote(method), usual));
    }
  }
}

Request read_request(const Node& node, const PolicySet& set) {
  if (node.kind() != Node::Kind::scalar) {
    node.fail("request is not a line of text; write it like request: POST /login");
  }
  std::string_view rest = trim(node.text("request"));
  const std::string_view method = take_until(rest, ' ');
  const std::string_view target = trim(rest);
  if ((!target.starts_with('/') && policy::authority_of(target).empty()) ||
      target.find_first_of(" \t\n") != std::string_view::npos) {
    node.fail(fmt::format("request is {}; give a method and a path, like POST /login",
                          quote(node.text("request"))));
  }
  Request request{.method = std::string(method), .path = std::string(target)};
  check_method(node, request.method, set);
  return request;
}

Attributes read_attributes(const Node& parent, const PolicySet& set) {
  Attributes attributes;
  for (const auto& [key, value] : config::section_of(parent, "attributes").entries("attributes")) {
    const std::string& name = key->text("an attribute's name");
    if (!set.attribute_ids.contains(name)) {
      std::vector<std::string_view> names(set.attributes.size());
      std::ranges::transform(set.attributes, names.begin(), &policy::Attribute::name);
      key->fail(fmt::format("the policy file has no attribute {}; {}", quote(name), suggest(name, names)));
    }
    attributes.emplace_back(name,
                            value->kind() == Node::Kind::null ? "" : value->text("attribute " + quote(name)));
  }
  return attributes;
}

void read_cost(const Node& cost, const PolicySet& set, std::int64_t least, Check& check) {
  if (cost.kind() != Node::Kind::map) {
    check.cost = cost.number("cost", least, algorithms::max_count);
    return;
  }
  for (const auto& [unit, amount] : cost.entries("cost")) {
    check.units.emplace_back(unit->text("a unit"), amount->number("an amount", 0, algorithms::max_count));
    unit->refuse_if(set.check_units(std::span(check.units).last(1)));
  }
}

// Reads what chooses a check's policies.
void read_target(const Node& node, const PolicySet& set, Check& check) {
  const Node* const request = node.find("request");
  const Node* const policies = node.find("policies");
  if (request == nullptr && policies == nullptr) {
    node.fail("this step does nothing; give it request, policies, wait, wait_until, settle or renew");
  }
  if (request != nullptr && policies != nullptr) {
    policies->fail("the step has both request and policies; give one of them");
  }
  const Node* const host = node.find("host");
  if (request != nullptr) {
    check.request.emplace(read_request(*request, set)).host = host != nullptr ? host->text("host") : "";
    return;
  }
  if (host != nullptr) {
    host->fail("host goes with request; beside policies, put it under attributes");
  }
  for (const Node* name : policies->items("policies")) {
    check.policies.push_back(
        set.policies[name->require(set.find_policy(name->text("a policy's name")))].name);
  }
  if (check.policies.empty()) {
    policies->fail("policies is empty, so nothing would be checked; name one");
  }
}

// A step that names its policies meets no route, and so its own words would decide these two fields.
void refuse_routing_fields(const Node& expect) {
  for (const std::string_view field : {"route", "policies"}) {
    if (const Node* value = expect.find(field)) {
      value->fail(fmt::format(
          "the step names its policies, so expecting {} tests nothing; give it a request in their place",
          field));
    }
  }
}

// Reads one case, and keeps its clock while it does so.
class CaseReader {
 public:
  // `repetitions` counts those of the whole file.
  CaseReader(const PolicySet& set, std::int64_t& repetitions) : set_(set), repetitions_(repetitions) {}

  Case read(const Node& node) {
    node.allow_keys("a case", {"name", "start", "attributes", "steps"});
    const Node* const name = node.find("name");
    const Node* const steps = node.find("steps");
    if (name == nullptr || steps == nullptr || trim(name->text("name")).empty()) {
      node.fail("a case needs a name and steps; give it both");
    }
    if (const Node* start = node.find("start")) {
      now_ = read_instant(*start, "start");
    }
    Case result{.name = std::string(trim(name->text("name"))), .attributes = read_attributes(node, set_)};
    bool expects = false;
    for (const Node* step : steps->items("steps")) {
      read_step(*step, result.steps);
      expects = expects || step->find("expect") != nullptr;
    }
    if (!expects) {
      node.fail(fmt::format(
          "case {} expects nothing, and so tests nothing; give a step expect: ok, or another reason",
          quote(result.name)));
    }
    return result;
  }

 private:
  void read_step(const Node& node, std::vector<Step>& steps) {
    std::vector<std::string_view> keys(check_keys.begin(), check_keys.end());
    keys.insert(keys.end(), other_kinds.begin(), other_kinds.end());
    node.allow_keys("a step", keys);
    if (const Node* wait = node.find("wait")) {
      require_alone(node, "wait");
      advance(*wait, read_duration(*wait, "wait"));
    } else if (const Node* until = node.find("wait_until")) {
      require_alone(node, "wait_until");
      wait_until(*until);
    } else if (node.find("settle") != nullptr || node.find("renew") != nullptr) {
      steps.push_back(read_hold_step(node));
    } else {
      steps.push_back(read_check(node));
    }
  }

  static void require_alone(const Node& node, std::string_view key) {
    if (node.entries("a step").size() > 1) {
      node.fail(fmt::format("{0} stands beside other keys; make it a step of its own: - {{{0}: ...}}", key));
    }
  }

  void advance(const Node& place, Micros span, std::int64_t times = 1) {
    if (times > 0 && span > (latest_instant - Micros{1} - now_) / times) {
      place.fail("this takes the clock past the year 2199; wait less, or start earlier");
    }
    now_ += span * times;
  }

  void wait_until(const Node& value) {
    const Instant time = read_instant(value, "wait_until");
    if (time < now_) {
      value.fail(fmt::format(
          "the clock is at {} already, and never goes back; give a later time, or an earlier start",
          format_time(now_)));
    }
    now_ = time;
  }

  Step read_hold_step(const Node& node) {
    const bool settles = node.find("settle") != nullptr;
    const std::string_view key = settles ? "settle" : "renew";
    node.allow_keys(fmt::format("a step with {}", key), {key, settles ? "cost" : "hold", "expect"});
    const Node& ticket = *node.find(key);
    Step step{.place = node.place(),
              .action = settles ? Action::settle : Action::renew,
              .time = now_,
              .ticket = ticket.text(key)};
    if (std::ranges::find(tickets_, step.ticket) == tickets_.end()) {
      ticket.fail(fmt::format(
          "no earlier step of this case has the ticket {}; {}", quote(step.ticket),
          tickets_.empty() ? "give a check hold: 5min and ticket: NAME" : suggest(step.ticket, tickets_)));
    }
    if (const Node* cost = node.find("cost")) {
      read_cost(*cost, set_, 0, step.check);
    }
    if (const Node* hold = node.find("hold")) {
      step.check.hold = read_duration(*hold, "hold", false);
    } else if (!settles) {
      node.fail("renew does not say for how long; add a length, like hold: 5min");
    }
    const Node* const expect = node.find("expect");
    step.expectations = expect != nullptr ? read_expectations(*expect, step.action, set_)
                                          : std::vector{expect_open_hold(step.action, true)};
    return step;
  }

  Step read_check(const Node& node) {
    Step step{.place = node.place(), .time = now_};
    Check& check = step.check;
    read_target(node, set_, check);
    check.attributes = read_attributes(node, set_);
    if (const Node* cost = node.find("cost")) {
      read_cost(*cost, set_, 1, check);
    }
    if (const Node* hold = node.find("hold")) {
      check.hold = read_duration(*hold, "hold", false);
    }
    if (const Node* delay = node.find("max_delay")) {
      check.max_delay = read_duration(*delay, "max_delay");
    }
    for (const auto& [key, flag] : {std::pair{"dry_run", &check.dry_run}, std::pair{"force", &check.force}}) {
      *flag = node.find(key) != nullptr && node.find(key)->flag(key);
    }
    read_repetitions(node, step);
    if (const Node* ticket = node.find("ticket")) {
      step.ticket = ticket->text("ticket");
      if (!check.hold || check.dry_run || step.times > 1 || step.ticket.empty()) {
        ticket->fail(
            "ticket names one hold; give it a name, in a step with hold and without times or dry_run");
      }
      tickets_.emplace_back(ticket->text("ticket"));
    }
    if (const Node* expect = node.find("expect")) {
      step.expectations = read_expectations(*expect, Action::check, set_);
      if (!check.request) {
        refuse_routing_fields(*expect);
      }
    }
    return step;
  }

  void read_repetitions(const Node& node, Step& step) {
    config::number_setting("times", step.times, 1, max_times).read(node);
    if (const Node* every = node.find("every")) {
      if (node.find("times") == nullptr) {
        every->fail("every has no effect without times; add that, or remove it");
      }
      step.every = read_duration(*every, "every");
      advance(*every, step.every, step.times - 1);
    }
    repetitions_ += step.times;
    if (repetitions_ > max_repetitions_in_file) {
      node.fail(fmt::format(
          "the file makes over {} checks; let one check with a cost stand for many, or split the file",
          with_commas(max_repetitions_in_file)));
    }
  }

  const PolicySet& set_;
  std::int64_t& repetitions_;
  Instant now_ = default_start;
  std::vector<std::string_view> tickets_;  // They borrow from the document.
};

}  // namespace

Result<TestFile> parse_test_file(std::string text, const std::string& path, const PolicySet& set) {
  try {
    const config::Document document(std::move(text));
    const Node& root = document.root();
    if (root.kind() != Node::Kind::list || root.items("the file").empty()) {
      root.fail(fmt::format("{}; write a list of cases, each like - {{name: ..., steps: [...]}}",
                            root.find("policies") != nullptr
                                ? "this looks like a policy file, which goes after -c"
                                : "the file has no cases"));
    }
    TestFile file{.path = path};
    std::int64_t repetitions = 0;
    for (const Node* node : root.items("the file")) {
      file.cases.push_back(CaseReader(set, repetitions).read(*node));
    }
    return file;
  } catch (const config::ConfigError& error) {
    return make_error("bad_test", "{}: {}", config::located(path, error.place), error.what());
  }
}

}  // namespace penstock::policy_tests
