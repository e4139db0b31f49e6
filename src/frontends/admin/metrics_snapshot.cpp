#include "frontends/admin/metrics_snapshot.hpp"

namespace penstock::server::admin {
namespace {

template <std::size_t size>
void add_to(std::array<std::int64_t, size>& sums, const std::array<Counter, size>& counters) {
  std::ranges::transform(sums, counters, sums.begin(),
                         [](std::int64_t sum, const Counter& counter) { return sum + counter.get(); });
}

}  // namespace

MetricsSnapshot::MetricsSnapshot(const ThreadContext& context) {
  std::size_t series = 0;
  for (const policy::Policy& policy : context.policies().policies) {
    for (std::size_t i = 0; i < policy.limits.size() && series++ < engine::ThreadMetrics::max_series; ++i) {
      policies[policy.name].limits[policy.limits[i].name];
    }
  }
  for (const engine::ThreadMetrics& thread_metrics : context.metrics().threads) {
    add_to(checks, thread_metrics.checks);
    degraded_checks += thread_metrics.degraded_checks.get();
    bad_requests += thread_metrics.bad_requests.get();
    remembered_refusals += thread_metrics.redis.remembered_refusals.get();
    thread_metrics.for_each_series([&](const engine::ThreadMetrics::Series& counted) {
      Policy& policy = policies[counted.policy];
      policy.allowed += counted.policy_allowed.get();
      policy.refused += counted.policy_refused.get();
      add_to(policy.degraded, counted.policy_degraded);
      add_to(policy.limits[counted.limit], counted.outcomes);
    });
  }
}

}  // namespace penstock::server::admin
