#include <fmt/core.h>

#include "base/version.hpp"
#include "frontends/admin/metrics_page.hpp"
#include "frontends/admin/views.hpp"
#include "policy/remote_keys.hpp"
#include "store/redis/context.hpp"

namespace penstock::server::admin {
namespace {

template <std::size_t size>
void add_to(std::array<std::int64_t, size>& sums, const std::array<Counter, size>& counters) {
  std::ranges::transform(sums, counters, sums.begin(),
                         [](std::int64_t sum, const Counter& counter) { return sum + counter.get(); });
}

// Sums the histogram that `of` picks from each thread, and divides its values by `scale`.
template <typename Pick>
MetricsPage::Histogram sum_histogram(const ServerMetrics& metrics, std::span<const std::int64_t> bounds,
                                     double scale, Pick of) {
  MetricsPage::Histogram total{.counts = std::vector<std::int64_t>(bounds.size() + 1)};
  for (const std::int64_t bound : bounds) {
    total.bounds.push_back(static_cast<double>(bound) / scale);
  }
  for (const engine::ThreadMetrics& thread_metrics : metrics.threads) {
    total.sum += static_cast<double>(of(thread_metrics).sum.get()) / scale;
    for (std::size_t i = 0; i < total.counts.size(); ++i) {
      total.counts[i] += of(thread_metrics).counts.at(i).get();
    }
  }
  return total;
}

void add_decisions(MetricsPage& page, const MetricsSnapshot& snapshot) {
  using engine::LimitOutcome;
  page.family("checks_total", "Checks, by their reason. Dry runs are left out.");
  for (std::size_t i = 0; i < snapshot.checks.size(); ++i) {
    page.add(snapshot.checks.at(i), {{"reason", to_string(static_cast<Reason>(i))}});
  }
  page.family("policy_checks_total", "Checks that met a policy and were allowed, or that it refused.");
  for (const auto& [name, policy] : snapshot.policies) {
    page.add(policy.allowed, {{"policy", name}, {"outcome", "allowed"}});
    page.add(policy.refused, {{"policy", name}, {"outcome", "refused"}});
  }
  page.family("decisions_total", "What became of each limit in each check.");
  for (const auto& [name, policy] : snapshot.policies) {
    for (const auto& [limit, outcomes] : policy.limits) {
      for (std::size_t i = 0; i < outcomes.size(); ++i) {
        if (outcomes.at(i) > 0 || static_cast<LimitOutcome>(i) <= LimitOutcome::refused) {
          page.add(outcomes.at(i),
                   {{"policy", name}, {"limit", limit}, {"outcome", engine::outcome_names.at(i)}});
        }
      }
    }
  }
  page.family("shadow_refusals_total", "Checks that a shadow limit would have refused.");
  for (const auto& [name, policy] : snapshot.policies) {
    for (const auto& [limit, outcomes] : policy.limits) {
      page.add(outcomes.at(static_cast<std::size_t>(LimitOutcome::shadow_refused)),
               {{"policy", name}, {"limit", limit}});
    }
  }
  page.family("degraded_decisions_total",
              "Checks that the store did not decide, by the failure mode that did.");
  for (const auto& [name, policy] : snapshot.policies) {
    for (std::size_t i = 0; i < policy.degraded.size(); ++i) {
      page.add(policy.degraded.at(i), {{"policy", name}, {"mode", store::failure_mode_names.at(i)}});
    }
  }
}

void add_store(MetricsPage& page, const ThreadContext& context, const MetricsSnapshot& snapshot) {
  const store::SharedStores& stores = context.engine().stores();
  const std::optional<store::StoreProblem> problem = stores.problem();
  page.family("store_up", "1 while the store decides checks in time.").add(problem ? 0 : 1);
  if (!stores.options.named.empty()) {
    page.family("named_store_up", "1 while a Redis under `stores` decides checks in time.");
  }
  for (const store::SharedRedis& one : stores.redis_stores) {
    if (!one.name.empty()) {
      page.add(one.context->health.problem() ? 0 : 1, {{"store", one.name}});
    }
  }
  page.family("store_overloaded", "1 while Redis answers, but too late.")
      .add(problem && problem->kind == store::StoreFailure::overloaded ? 1 : 0);
  page.family("redis_open_breakers", "Redis servers that checks no longer wait for.")
      .add(stores.open_breakers());
  page.add_histogram("redis_batch_size", "Checks in each call to Redis.",
                     sum_histogram(context.metrics(), store::redis::batch_bounds, 1,
                                   [](const auto& thread) -> auto& { return thread.redis.batch_sizes; }));
  page.family("redis_remembered_refusals_total", "Refusals that were answered without Redis.")
      .add(snapshot.remembered_refusals);
  page.family("redis_standing_refusals_total",
              "Refusals that were known to be still true while Redis failed.")
      .add(snapshot.standing_refusals);
  page.family("memory_keys", "Keys in this process's memory store.").add(stores.memory.size());
  page.family("memory_max_keys", "The cap on them.").add(stores.options.memory.max_keys);
  page.family("memory_bytes", "What those keys take, with their logs and holds.")
      .add(stores.memory.budget().bytes());
  page.family("memory_max_bytes", "The cap on that.").add(stores.memory.max_memory());
  page.family("last_snapshot_ok", "0 while the snapshot cannot be written.")
      .add(context.engine().snapshot_error().empty() ? 1 : 0);
  page.family("snapshot_failures_total", "Snapshots that could not be written.")
      .add(context.engine().snapshot_failures());
  page.family("memory_evictions_total", "Live keys that were dropped at the cap.")
      .add(stores.memory.evictions());
}

void add_identity(MetricsPage& page, const ThreadContext& context) {
  const IdentityMetrics& metrics = context.metrics().identity;
  page.family("lookup_calls_total", "Calls to the app's lookups, by their result.");
  for (std::size_t i = 0; i < metrics.lookup_calls.size(); ++i) {
    page.add(metrics.lookup_calls.at(i).load(), {{"result", IdentityMetrics::lookup_result_names.at(i)}});
  }
  page.family("jwt_failures_total", "Requests that were anonymous because their token failed, by the cause.");
  for (std::size_t i = 0; i < metrics.token_failures.size(); ++i) {
    page.add(metrics.token_failures.at(i).count(), {{"cause", policy::jwt_failure_names.at(i)}});
  }
  page.family("jwt_verifications_total", "Tokens that were checked because the cache lacked them.")
      .add(metrics.token_verifications.load());
  page.family("jwks_fetches_total", "Fetches of jwks_url.")
      .add(metrics.good_jwks_fetches.load(), {{"result", "ok"}});
  page.add(metrics.failed_jwks_fetches.load(), {{"result", "failed"}});
  if (const std::optional<policy::JwksSource>& source = context.policies().jwt.jwks) {
    page.family("jwks_keys", "Usable keys from jwks_url.").add(source->keys->snapshot()->keys.size());
  }
  page.family("proxy_searched_bytes", "The part of proxy.max_searched_total that bodies take now.")
      .add(context.metrics().searched_bytes.load());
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
    standing_refusals += thread_metrics.standing_refusals.get();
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

std::string render_metrics(const ThreadContext& context) {
  const ServerMetrics& metrics = context.metrics();
  const MetricsSnapshot snapshot(context);
  MetricsPage page;
  add_decisions(page, snapshot);
  page.add_histogram("decision_seconds", "From a check's charges to its verdict.",
                     sum_histogram(metrics, engine::latency_bounds_ns, 1e9,
                                   [](const auto& thread) -> auto& { return thread.latency_ns; }));
  add_store(page, context, snapshot);
  add_identity(page, context);
  page.family("events_total", "Thresholds that were crossed.").add(metrics.events.load());
  page.family("event_deliveries_total", "Posts to events.url.")
      .add(metrics.delivered_events.load(), {{"result", "ok"}});
  page.add(metrics.failed_event_deliveries.load(), {{"result", "failed"}});
  page.family("events_waiting", "Events that have yet to be delivered.").add(metrics.waiting_events.load());
  for (const Alarm* alarm : alarms_of(context)) {
    page.family(fmt::format("{}_total", alarm->name()), fmt::format("How often {}.", alarm->message()))
        .add(alarm->count());
  }

  const ServerMetrics::Reloads reloads = metrics.reloads();
  page.family("reloads_total", "Reloads of the policies.").add(reloads.succeeded, {{"result", "ok"}});
  page.add(reloads.failed, {{"result", "failed"}});
  page.family("last_reload_ok", "0 while the files on disk are not the policies in force.")
      .add(reloads.last_error.empty() ? 1 : 0);
  page.family("policy_info", "The hash of the policy file in force, as a label.")
      .add(1, {{"hash", context.policies().file_hash}});
  page.family("live_overrides", "Overrides and blocks set through the admin API.")
      .add(context.policies().live->shown_size());
  page.family("live_overrides_loaded", "0 until they have been read from Redis.")
      .add(context.engine().stores().awaits_overrides() ? 0 : 1);
  page.family("connections", "Open connections of clients.").add(metrics.open_connections.load());
  page.family("start_time_seconds", "When this process started, in Unix time.")
      .add(ceil_seconds(metrics.started_at.time_since_epoch()));
  page.family("build_info", "The version, as a label.").add(1, {{"version", version}});
  return page.text();
}

}  // namespace penstock::server::admin
