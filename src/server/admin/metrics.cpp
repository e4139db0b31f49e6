#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>

#include "base/version.hpp"
#include "server/admin/totals.hpp"
#include "server/admin/views.hpp"

namespace penstock::server::admin {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

class Page {
 public:
  // A name that ends in `_total` is a counter's. Each add() then belongs to it.
  Page& family(const std::string& name, const std::string& help) {
    families_.push_back({.name = "penstock_" + name,
                         .help = help,
                         .type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge,
                         .metric = {}});
    return *this;
  }

  template <typename Number>
  void add(Number value, Labels labels = {}) {
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = std::move(labels);
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  // `of` picks one meter's histogram, whose values are `scale` to the unit.
  template <typename Pick>
  void add_histogram(const Vitals& vitals, std::span<const std::int64_t> bounds, double scale, Pick of) {
    families_.back().type = MetricType::Histogram;
    auto& sums = families_.back().metric.emplace_back().histogram;
    for (std::size_t i = 0; i <= bounds.size(); ++i) {
      for (const engine::Meter& meter : vitals.meters) {
        sums.sample_count += static_cast<std::uint64_t>(of(meter).counts.at(i).get());
        sums.sample_sum += i == 0 ? static_cast<double>(of(meter).sum.get()) / scale : 0;
      }
      sums.bucket.push_back({.cumulative_count = sums.sample_count,
                             .upper_bound = i < bounds.size() ? static_cast<double>(bounds[i]) / scale
                                                              : std::numeric_limits<double>::infinity()});
    }
  }

  [[nodiscard]] std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void add_decisions(Page& page, const Totals& totals) {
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

void add_store(Page& page, const Site& site, const Totals& totals) {
  const engine::Engine::Standing store = site.engine().standing();
  const std::optional<store::Trouble> trouble = site.engine().trouble();
  page.family("store_up", "1 while the store decides checks in time.").add(trouble ? 0 : 1);
  page.family("store_overloaded", "1 while Redis answers, but too late.")
      .add(trouble && trouble->kind == store::Failure::overloaded ? 1 : 0);
  page.family("redis_open_breakers", "Redis servers that checks no longer wait for.")
      .add(store.open_breakers);
  page.family("redis_batch_size", "Checks in each call to Redis.")
      .add_histogram(site.vitals(), store::redis::batch_bounds, 1,
                     [](const engine::Meter& meter) -> auto& { return meter.redis.batch_sizes; });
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
  Page page;
  add_decisions(page, totals);
  page.family("decision_seconds", "From a check's charges to its verdict.")
      .add_histogram(vitals, engine::latency_bounds_ns, 1e9,
                     [](const engine::Meter& meter) -> auto& { return meter.latency_ns; });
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
