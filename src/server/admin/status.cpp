#include <unistd.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <numeric>

#include "base/text.hpp"
#include "base/version.hpp"
#include "policy/summary.hpp"
#include "server/admin/totals.hpp"
#include "server/admin/views.hpp"

namespace penstock::server::admin {
namespace {

namespace bj = boost::json;

constexpr std::size_t subjects_shown = 20;
constexpr std::size_t most_limits_shown = 1000;

std::int64_t unix_millis(Instant time) { return unix_micros(time) / 1000; }

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return printable(name.data());
}

bj::object store_of(const Site& site) {
  const store::Options& options = site.engine().options();
  const std::optional<store::Trouble> trouble = site.engine().trouble();
  const engine::Engine::Standing standing = site.engine().standing();
  const char* const fault =
      trouble && trouble->kind == store::Failure::overloaded ? "overloaded" : "unavailable";
  return {{"kind", options.redis ? "redis" : "memory"},
          {"location", options.redis ? printable(options.redis->location.to_string()) : ""},
          {"state", trouble ? fault : "available"},
          {"detail", trouble ? printable(trouble->why) : ""},
          {"open_breakers", standing.open_breakers},
          {"keys", standing.keys},
          {"max_keys", options.memory.max_keys},
          {"evictions", standing.evictions}};
}

bj::array limits_of(const policy::PolicySet& set) {
  bj::array limits;
  policy::for_each_limit(set, [&](const policy::LimitSummary& limit) {
    if (limits.size() < most_limits_shown) {
      limits.push_back(
          {{"policy", limit.policy},
           {"name", limit.name},
           {"per", limit.per},
           {"algorithm", limit.rule ? to_string(limit.rule->algorithm) : ""},
           {"rate", limit.rule ? policy::format_numbers(*limit.rule) : "unlimited"},
           {"shadow", limit.shadow},
           {"on_store_error", store::failure_mode_names.at(static_cast<std::size_t>(limit.on_store_error))},
           {"overrides", limit.source != nullptr ? limit.source->overrides.all().size() : 0}});
    }
  });
  return limits;
}

bj::array most_refused(const Vitals& vitals, Instant now) {
  std::map<std::string, Sketch::Item> by_key;
  for (const engine::Meter& meter : vitals.meters) {
    for (const Sketch::Item& item : meter.most_refused(now)) {
      Sketch::Item& sum = by_key[item.key];
      sum = {.key = item.key, .count = sum.count + item.count, .last = std::max(sum.last, item.last)};
    }
  }
  std::multimap<std::int64_t, const Sketch::Item*, std::greater<>> by_count;
  for (const auto& [key, item] : by_key) {
    by_count.emplace(item.count, &item);
  }
  bj::array subjects;
  for (auto next = by_count.begin(); next != by_count.end() && subjects.size() < subjects_shown; ++next) {
    std::string_view key = next->second->key;
    const std::string_view policy = take_until(key, '\n');
    const std::string_view limit = take_until(key, '\n');
    subjects.push_back({{"policy", policy},
                        {"limit", limit},
                        {"subject", key},
                        {"refusals", next->first},
                        {"last_ms", unix_millis(next->second->last)}});
  }
  return subjects;
}

}  // namespace

std::string status(const Site& site) {
  const Instant now = system_now();
  const Totals totals(site);
  bj::array policies;
  for (const auto& [name, policy] : totals.policies) {
    std::int64_t shadow_refused = 0;
    for (const auto& [limit, outcomes] : policy.limits) {
      shadow_refused =
          std::max(shadow_refused, outcomes.at(static_cast<std::size_t>(engine::Outcome::shadow_refused)));
    }
    policies.push_back({{"name", name},
                        {"allowed", policy.allowed},
                        {"refused", policy.refused},
                        {"shadow_refused", shadow_refused}});
  }
  const Vitals::Reloads reloads = site.vitals().reloads();
  return serialize(bj::object{
      {"version", version},
      {"instance", host_name()},
      {"time_ms", unix_millis(now)},
      {"started_ms", unix_millis(site.vitals().started_at)},
      {"store", store_of(site)},
      {"checks",
       {{"allowed", totals.checks.front()},
        {"refused", std::accumulate(totals.checks.begin() + 1, totals.checks.end(), std::int64_t{0})},
        {"degraded", totals.degraded_checks},
        {"bad", totals.bad_requests}}},
      {"policies", std::move(policies)},
      {"limits", limits_of(site.policies())},
      {"live_overrides", site.policies().live->size()},
      {"most_refused", most_refused(site.vitals(), now)},
      {"reloads",
       {{"ok", reloads.succeeded},
        {"failed", reloads.failed},
        {"last_error", printable(reloads.last_error)}}}});
}

}  // namespace penstock::server::admin
