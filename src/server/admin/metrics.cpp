#include "base/version.hpp"
#include "server/admin/metrics_page.hpp"
#include "server/admin/totals.hpp"
#include "server/admin/views.hpp"

namespace penstock::server::admin {
namespace {

using Labels = MetricsPage::Labels;

// Sums one histogram over every thread. `of` picks it from a meter, and its values are divided by `scale`.
template <typename Pick>
MetricsPage::Histogram sum_histogram(const Vitals& vitals, std::span<const std::int64_t> bounds, double scale,
                                     Pick of) {
  MetricsPage::Histogram total{.counts = std::vector<std::int64_t>(bounds.size() + 1)};
  for (const std::int64_t bound : bounds) {
    total.bounds.push_back(static_cast<double>(bound) / scale);
  }
  for (const engine::Meter& meter : vitals.meters) {
    total.sum += static_cast<double>(of(meter).sum.get()) / scale;
    for (std::size_t i = 0; i < total.counts.size(); ++i) {
      total.counts[i] += of(meter).counts.at(i).get();
    }
  }
  return total;
}

void add_decisions(MetricsPage& page, const Totals& totals) {
  using engine::Outcome;
  page.family("checks_total", "Checks, by their reason. Dry runs are left out.");
  for (std::size_t i = 0; i < totals.checks.size(); ++i) {
    page.add(totals.checks.at(i), {{"reason", std::string(to_string(static_cast<Reason>(i)))}});
  }
  page.family("policy_checks_total", "Checks that met a policy and were allowed, or that it refused.");
  for (const auto& [name, policy] : totals.policies) {
    page.add(policy.allowed, {{"policy", name}, {"outcome", "allowed"}});
    page.add(policy.refused, {{"policy", name}, {"outcome", "refused"}});
  }
  const auto for_each_limit = [&](auto visit) {
    for (const auto& [name, policy] : totals.policies) {
      for (const auto& [limit, outcomes] : policy.limits) {
        visit(Labels{{"policy", name}, {"limit", limit}}, outcomes);
      }
    }
  };
  page.family("decisions_total", "What became of each limit in each check.");
  for_each_limit([&](Labels labels, const auto& outcomes) {
    labels.push_back({"outcome", ""});
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      labels.back().value = engine::outcome_names.at(i);
      if (outcomes.at(i) > 0 || static_cast<Outcome>(i) <= Outcome::refused) {
        page.add(outcomes.at(i), labels);
      }
    }
  });
  page.family("shadow_refusals_total", "Checks that a shadow limit would have refused.");
  for_each_limit([&](const Labels& labels, const auto& outcomes) {
    page.add(outcomes.at(static_cast<std::size_t>(Outcome::shadow_refused)), labels);
  });
  page.family("degraded_decisions_total",
              "Checks that the store did not decide, by the failure mode that did.");
  for (const auto& [name, policy] : totals.policies) {
    for (std::size_t i = 0; i < policy.degraded.size(); ++i) {
      page.add(policy.degraded.at(i),
               {{"policy", name}, {"mode", std::string(store::failure_mode_names.at(i))}});
    }
  }
  page.family("bad_requests_total", "Checks that could not be read, on which callers often fail open.")
      .add(totals.bad_requests);
}

void add_store(MetricsPage& page, const Site& site, const Totals& totals) {
  const engine::Engine::Standing store = site.engine().standing();
  const std::optional<store::Trouble> trouble = site.engine().trouble();
  page.family("store_up", "1 while the store decides checks in time.").add(trouble ? 0 : 1);
  page.family("store_overloaded", "1 while Redis answers, but too late.")
      .add(trouble && trouble->kind == store::Failure::overloaded ? 1 : 0);
  page.family("redis_open_breakers", "Redis servers that checks no longer wait for.")
      .add(store.open_breakers);
  page.add_histogram(
      "redis_batch_size", "Checks in each call to Redis.",
      sum_histogram(site.vitals(), store::redis::batch_bounds, 1,
                    [](const engine::Meter& meter) -> auto& { return meter.redis.batch_sizes; }));
  page.family("redis_remembered_refusals_total", "Refusals that were answered without Redis.")
      .add(totals.remembered_refusals);
  page.family("memory_keys", "Keys in this process's memory store.").add(store.keys);
  page.family("memory_max_keys", "The cap on them.").add(site.engine().options().memory.max_keys);
  page.family("memory_evictions_total", "Live keys that were dropped at the cap.").add(store.evictions);
}

}  // namespace

std::string metrics(const Site& site) {
  const Vitals& vitals = site.vitals();
  const Totals totals(site);
  MetricsPage page;
  add_decisions(page, totals);
  page.add_histogram("decision_seconds", "From a check's charges to its verdict.",
                     sum_histogram(vitals, engine::latency_bounds_ns, 1e9,
                                   [](const engine::Meter& meter) -> auto& { return meter.latency_ns; }));
  add_store(page, site, totals);
  const Vitals::Reloads reloads = vitals.reloads();
  page.family("reloads_total", "Reloads of the policies.").add(reloads.succeeded, {{"result", "ok"}});
  page.add(reloads.failed, {{"result", "failed"}});
  page.family("last_reload_ok", "0 while the files on disk are not the policies in force.")
      .add(reloads.last_error.empty() ? 1 : 0);
  page.family("live_overrides", "Overrides and blocks set through the admin API.")
      .add(site.policies().live->size());
  page.family("connections", "Open connections of clients.").add(vitals.open_connections.load());
  page.family("start_time_seconds", "When this process started, in Unix time.")
      .add(ceil_seconds(vitals.started_at.time_since_epoch()));
  page.family("build_info", "The version, as a label.").add(1, {{"version", std::string(version)}});
  return page.text();
}

}  // namespace penstock::server::admin
