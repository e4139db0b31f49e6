#include "server/admin/totals.hpp"

namespace penstock::server::admin {
namespace {

template <std::size_t size>
void add_to(std::array<std::int64_t, size>& sums, const std::array<Counter, size>& counters) {
  std::ranges::transform(sums, counters, sums.begin(),
                         [](std::int64_t sum, const Counter& counter) { return sum + counter.get(); });
}

}  // namespace

Totals::Totals(const Site& site) {
  std::size_t series = 0;
  for (const policy::Policy& policy : site.policies().policies) {
    for (std::size_t i = 0; i < policy.limits.size() && series++ < engine::Meter::max_series; ++i) {
      policies[policy.name].limits[policy.limits[i].name];
    }
  }
  for (const engine::Meter& meter : site.vitals().meters) {
    add_to(checks, meter.checks);
    degraded_checks += meter.degraded_checks.get();
    bad_requests += meter.bad_requests.get();
    remembered_refusals += meter.redis.remembered_refusals.get();
    meter.for_each_series([&](const engine::Meter::Series& counted) {
      Policy& policy = policies[counted.policy];
      policy.allowed += counted.policy_allowed.get();
      policy.refused += counted.policy_refused.get();
      add_to(policy.degraded, counted.policy_degraded);
      add_to(policy.limits[counted.limit], counted.outcomes);
    });
  }
}

}  // namespace penstock::server::admin
