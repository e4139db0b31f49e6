#include "engine/decision.hpp"

#include "engine/headers.hpp"

namespace penstock::engine {

Decision to_decision(const Job& job, policy::HeaderStyles styles) {
  const Verdict& verdict = job.verdict;
  Decision decision;
  decision.allowed = verdict.allowed();
  decision.reason = verdict.reason;
  decision.retry_after = verdict.retry_after;
  decision.delay = verdict.delay;
  decision.degraded = verdict.degraded;
  decision.limits.reserve(verdict.lines.size());
  for (const Verdict::Line& line : verdict.lines) {
    const store::Charge& charge = *line.charge;
    decision.limits.push_back({.policy = std::string(charge.policy),
                               .name = std::string(charge.name),
                               .subject = std::string(job.bill.subject(charge)),
                               .allowed = line.admits(),
                               .shadow = charge.group != 0,
                               .limit = charge.rule.capacity,
                               .remaining = line.standing.remaining,
                               .reset_after = line.standing.reset_after});
  }
  for_each_header(verdict, styles, [&](std::string_view name, std::string_view value) {
    decision.headers.emplace_back(name, value);
  });
  decision.ticket = job.ticket();
  return decision;
}

}  // namespace penstock::engine
