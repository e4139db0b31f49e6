#include <unistd.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <numeric>

#include "base/text.hpp"
#include "base/version.hpp"
#include "frontends/admin/views.hpp"
#include "policy/summary.hpp"
#include "server/refusal_sync.hpp"
#include "store/redis/context.hpp"

namespace penstock::server::admin {
namespace {

namespace bj = boost::json;

constexpr std::size_t subjects_shown = 20;
constexpr std::size_t max_limits_shown = 1000;

std::int64_t unix_millis(Instant time) { return unix_micros(time) / 1000; }

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return printable(name.data());
}

bj::object store_of(const ThreadContext& context) {
  const store::SharedStores& stores = context.engine().stores();
  const store::Options& options = stores.options;
  const std::optional<store::StoreProblem> problem = stores.problem();
  bj::array others;
  for (const store::SharedRedis& one : stores.redis_stores) {
    if (!one.name.empty()) {
      others.push_back({{"name", one.name},
                        {"location", printable(one.context->options.location.to_string())},
                        {"state", store_state(one.context->health.problem())}});
    }
  }
  return {{"kind", options.redis ? "redis" : "memory"},
          {"location", options.redis ? printable(options.redis->location.to_string()) : ""},
          {"state", store_state(problem)},
          {"detail", problem ? printable(problem->why) : ""},
          {"open_breakers", stores.open_breakers()},
          {"keys", stores.memory.size()},
          {"max_keys", options.memory.max_keys},
          {"bytes", stores.memory.budget().bytes()},
          {"max_bytes", stores.memory.max_memory()},
          {"evictions", stores.memory.evictions()},
          {"others", std::move(others)}};
}

bj::array limits_of(const policy::PolicySet& set) {
  bj::array limits;
  policy::for_each_limit(set, [&](const policy::LimitSummary& limit) {
    if (limits.size() < max_limits_shown) {
      limits.push_back(
          {{"policy", limit.policy},
           {"name", limit.name},
           {"per", limit.per},
           {"algorithm", limit.rule ? name_in_policies(*limit.rule) : ""},
           {"rate", limit.rule ? policy::format_numbers(*limit.rule) : "unlimited"},
           {"shadow", limit.shadow},
           {"on_store_error", store::failure_mode_names.at(static_cast<std::size_t>(limit.on_store_error))},
           {"overrides", limit.source != nullptr ? limit.source->overrides.all().size() : 0}});
    }
  });
  return limits;
}

bj::array most_refused(const RefusalSync& refusals) {
  bj::array subjects;
  const engine::RefusalList list = refusals.of_this_instance();
  for (const engine::RecentRefusal& refusal : list.refusals) {
    if (!refusal.shadow && subjects.size() < subjects_shown) {
      subjects.push_back({{"policy", refusal.policy},
                          {"limit", refusal.limit},
                          {"subject", refusal.subject},
                          {"refusals", refusal.count},
                          {"last_ms", unix_millis(refusal.last)}});
    }
  }
  return subjects;
}

}  // namespace

std::string_view store_state(const std::optional<store::StoreProblem>& problem) {
  if (!problem) {
    return "available";
  }
  return problem->kind == store::StoreFailure::overloaded ? "overloaded" : "unavailable";
}

std::string render_status(const ThreadContext& context, const Caller& caller) {
  const Instant now = system_now();
  const MetricsSnapshot snapshot(context);
  bj::array policies;
  for (const auto& [name, policy] : snapshot.policies) {
    std::int64_t shadow_refused = 0;
    for (const auto& [limit, outcomes] : policy.limits) {
      shadow_refused = std::max(shadow_refused,
                                outcomes.at(static_cast<std::size_t>(engine::LimitOutcome::shadow_refused)));
    }
    policies.push_back({{"name", name},
                        {"allowed", policy.allowed},
                        {"refused", policy.refused},
                        {"shadow_refused", shadow_refused}});
  }
  const ServerMetrics::Reloads reloads = context.metrics().reloads();
  return serialize(bj::object{
      {"version", version},
      {"instance", host_name()},
      {"policy_hash", context.policies().file_hash},
      {"caller",
       {{"name", caller.name.empty() ? bj::value() : bj::value(caller.name)},
        {"role", caller.may_write ? "write" : "read"}}},
      {"time_ms", unix_millis(now)},
      {"started_ms", unix_millis(context.metrics().started_at)},
      {"store", store_of(context)},
      {"checks",
       {{"allowed", snapshot.checks.front()},
        {"refused", std::accumulate(snapshot.checks.begin() + 1, snapshot.checks.end(), std::int64_t{0})},
        {"degraded", snapshot.degraded_checks},
        {"bad", context.metrics().bad_requests.count()}}},
      {"policies", std::move(policies)},
      {"limits", limits_of(context.policies())},
      {"live_overrides", context.policies().live->shown_size()},
      {"most_refused", most_refused(context.refusals())},
      {"reloads",
       {{"ok", reloads.succeeded},
        {"failed", reloads.failed},
        {"last_error", printable(reloads.last_error)}}}});
}

}  // namespace penstock::server::admin
