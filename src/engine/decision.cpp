#include "engine/decision.hpp"

#include "engine/headers.hpp"

namespace penstock::engine {

Decision to_decision(const Job& job, policy::HeaderStyles styles) {
  Decision decision;
  write_decision(job, styles, decision);
  return decision;
}

void write_decision(const Job& job, policy::HeaderStyles styles, Decision& decision) {
  const Verdict& verdict = job.verdict;
  decision.allowed = verdict.allowed();
  decision.reason = verdict.reason;
  decision.retry_after = verdict.retry_after;
  decision.delay = verdict.delay;
  decision.degraded = verdict.degraded;
  decision.limits.resize(verdict.lines.size());
  auto status = decision.limits.begin();
  for (const Verdict::Line& line : verdict.lines) {
    const store::Charge& charge = *line.charge;
    status->policy = charge.policy;
    status->name = charge.name;
    status->subject = job.bill.subject(charge);
    status->allowed = line.admits();
    status->shadow = charge.group != 0;
    status->limit = charge.rule.capacity;
    status->remaining = line.standing.remaining;
    status++->reset_after = line.standing.reset_after;
  }
  std::size_t headers = 0;
  for_each_header(verdict, styles, [&](std::string_view name, std::string_view value) {
    ++headers;
    decision.headers.resize(std::max(decision.headers.size(), headers));
    decision.headers[headers - 1].first = name;
    decision.headers[headers - 1].second = value;
  });
  decision.headers.resize(headers);
  decision.ticket = job.ticket();
}

Admission to_admission(const Verdict& verdict) {
  const Verdict::Line* const binding = verdict.binding;
  return {.allowed = verdict.allowed(),
          .reason = verdict.reason,
          .degraded = verdict.degraded,
          .retry_after = verdict.retry_after,
          .delay = verdict.delay,
          .limit = binding != nullptr ? binding->charge->rule.capacity : 0,
          .remaining = binding != nullptr ? binding->standing.remaining : 0,
          .reset_after = binding != nullptr ? binding->standing.reset_after : Micros::zero()};
}

}  // namespace penstock::engine
