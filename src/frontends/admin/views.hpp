#pragma once

#include <map>

#include "frontends/admin/access.hpp"
#include "server/thread_context.hpp"

namespace penstock::server::admin {

// The counts of all threads, added up. Each loaded policy and limit is there, also before its first check.
struct MetricsSnapshot {
  struct Policy {
    std::int64_t allowed = 0;
    std::int64_t refused = 0;
    std::array<std::int64_t, engine::failure_mode_count> degraded{};
    std::map<std::string, std::array<std::int64_t, engine::outcome_names.size()>> limits;
  };

  explicit MetricsSnapshot(const ThreadContext& context);

  std::array<std::int64_t, engine::reason_count> checks{};
  std::int64_t degraded_checks = 0;
  std::int64_t remembered_refusals = 0;
  std::int64_t standing_refusals = 0;
  std::map<std::string, Policy> policies;
};

// Returns the metrics in Prometheus's text format.
std::string render_metrics(const ThreadContext& context);

struct Readiness {
  bool is_ready;
  std::string body;
};

// Returns the answer of /readyz. A probe needs no token, but then gets no detail, such as the store's
// address.
Readiness readiness_of(const ThreadContext& context, bool in_detail);

// Returns the alarms of the stores, the engine and the server.
std::vector<const Alarm*> alarms_of(const ThreadContext& context);

// Returns the dashboard's data as JSON.
std::string render_status(const ThreadContext& context, const Caller& caller);

// Returns "available", "overloaded" or "unavailable".
std::string_view store_state(const std::optional<store::StoreProblem>& problem);

}  // namespace penstock::server::admin
