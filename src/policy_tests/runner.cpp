#include "policy_tests/runner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "engine/worker.hpp"
#include "policy/ticket.hpp"

namespace penstock::policy_tests {
namespace {

std::string describe(const engine::LimitVerdict& limit) {
  const store::LimitRequest& request = *limit.request;
  return fmt::format("{}/{}{} for {}: {}, {} of {} remaining", request.policy, request.name,
                     request.enforced() ? "" : " (shadow)", request.key.subject(),
                     limit.admits() ? "admits" : "refuses", limit.remaining.count, limit.limit());
}

class CaseRunner {
 public:
  explicit CaseRunner(const std::shared_ptr<const policy::PolicySet>& policies)
      : answer_{.set = *policies, .resolver = resolver_, .job = job_} {
    store::Options options;
    options.memory.clock = [this] { return now_; };
    // An engine can fail to open only over a snapshot or Redis's TLS files, and this one has neither.
    engine_ = *engine::Engine::open(std::move(options), policies);
    engine_->stores().on_threshold = [this](const ThresholdEvent& event) {
      if (answer_.thresholds.size() <= max_events) {
        answer_.thresholds.push_back(event.percent);
      }
    };
  }

  // Adds the case's attributes that neither the step nor its request supplies. The file's steps do not each
  // keep a copy of them, which could take any amount of memory.
  [[nodiscard]] Step with_attributes(Step step, const Attributes& of_case) const {
    const policy::PolicySet& set = answer_.set;
    policy::Resolver from_request;
    from_request.start(set);
    if (const std::optional<Request>& request = step.check.request) {
      from_request.add_request(request->method, request->path, request->host);
      from_request.supply_parameters();
    }
    Attributes& own = step.check.attributes;
    for (const auto& [name, value] : of_case) {
      if (std::ranges::find(own, name, &Attributes::value_type::first) == own.end() &&
          !from_request.attribute_values().has(set.attribute_ids.find(name)->second)) {
        own.emplace_back(name, value);
      }
    }
    return step;
  }

  std::optional<Failure> run(const Step& step) {
    answer_.thresholds.clear();
    for (std::int64_t repetition = 1; repetition <= step.times; ++repetition) {
      now_ = step.time + step.every * (repetition - 1);
      if (const std::optional<std::string> problem = run_once(step)) {
        const std::string which =
            step.times > 1 ? fmt::format("check {} of {}: ", repetition, step.times) : "";
        return Failure{step.place, which + *problem, details(step)};
      }
    }
    if (const std::optional<std::string> problem = find_mismatch(step.expectations, Scope::step, answer_)) {
      return Failure{step.place, *problem, details(step)};
    }
    if (missed_every_route(step) && !answer_.error && job_.transaction().limits.empty()) {
      return Failure{
          step.place,
          "this request meets no route and no limit; correct it, or say so with expect: {route: null}",
          details(step)};
    }
    return std::nullopt;
  }

  // A misspelt path meets no route, and would then pass any test that expects it to be admitted.
  [[nodiscard]] bool missed_every_route(const Step& step) const {
    // A bad attribute ends a check before its routes are looked up, and so before any policy is chosen.
    const bool was_routed = step.check.request && (!answer_.error || !resolver_.policies().empty());
    return was_routed && resolver_.routes().first == nullptr &&
           (!answer_.set.routes.all().empty() || answer_.set.always.empty()) &&
           std::ranges::find(step.expectations, "route", &Expectation::field) == step.expectations.end();
  }

 private:
  // Returns what went wrong, if anything did.
  std::optional<std::string> run_once(const Step& step) {
    if (step.action != Action::check && tickets_[step.ticket].empty()) {
      return fmt::format("expected a hold with the ticket {}, but its check was not admitted",
                         quote(step.ticket));
    }
    answer_.error = prepare(step);
    if (!answer_.error) {
      job_.is_query = true;  // A test raises none of a server's alarms.
      engine::Worker::run_in_memory(*engine_, job_);
      if (job_.failed() || engine_->stores().memory.evictions() > 0) {
        return "the test's store is full, so its answers would be wrong; make fewer checks or holds in this "
               "case";
      }
    }
    if (step.action == Action::check && !step.ticket.empty()) {
      tickets_[step.ticket] = answer_.error ? "" : job_.ticket();
    }
    return find_mismatch(step.expectations, Scope::repetition, answer_);
  }

  std::optional<Error> prepare(const Step& step) {
    const policy::PolicySet& set = answer_.set;
    const Check& check = step.check;
    store::Transaction& transaction = job_.start();
    if (step.action == Action::settle) {
      return policy::read_ticket(set, tickets_[step.ticket], {check.cost, check.units}, transaction);
    }
    if (step.action == Action::renew) {
      return policy::read_renewal(set, tickets_[step.ticket], check.hold.value_or(Micros{}), transaction);
    }
    return job_.resolve(resolver_, set, check);
  }

  [[nodiscard]] std::vector<std::string> details(const Step& step) const {
    std::vector<std::string> lines{"time: " + format_time(now_)};
    if (step.action != Action::check) {
      return lines;
    }
    if (answer_.error) {
      if (answer_.error->code == "hold_required") {
        lines.emplace_back("in a test, give the step a hold, like hold: 5min");
      }
      return lines;
    }
    if (step.check.request) {
      const policy::Route* const route = resolver_.routes().first;
      lines.push_back("route: " + (route != nullptr ? route->match : "none"));
    }
    const engine::Verdict& verdict = job_.verdict;
    lines.push_back(
        fmt::format("decision: {}{}", to_string(verdict.reason),
                    verdict.allowed() ? "" : ", retry after " + format_wait(verdict.retry_after)));
    for (const engine::LimitVerdict& limit : verdict.limits) {
      lines.push_back(describe(limit));
    }
    return lines;
  }

  Instant now_ = default_start;
  std::unique_ptr<engine::Engine> engine_;
  policy::Resolver resolver_;
  engine::Job job_;
  Answer answer_;
  std::map<std::string, std::string> tickets_;  // By name. That of a check that was not admitted is empty.
};

}  // namespace

CaseResult run_case(const Case& test, const std::shared_ptr<const policy::PolicySet>& policies) {
  CaseRunner runner(policies);
  CaseResult result;
  for (const Step& step : test.steps) {
    result.failure = runner.run(runner.with_attributes(step, test.attributes));
    if (result.failure) {
      break;
    }
    if (runner.missed_every_route(step)) {
      result.unrouted_steps.push_back(step.place);
    }
  }
  return result;
}

}  // namespace penstock::policy_tests
