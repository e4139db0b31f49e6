#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <string>

#include "base/alarm.hpp"
#include "engine/thread_metrics.hpp"
#include "server/identity_metrics.hpp"

namespace penstock::server {

// State that the threads share, for the connection cap, the metrics and the dashboard.
struct ServerMetrics {
  struct Reloads {
    std::int64_t succeeded = 0;
    std::int64_t failed = 0;
    std::string last_error;  // Empty if the last succeeded.
  };

  void note_reload(std::string error) {
    const std::scoped_lock lock(mutex_);
    ++(error.empty() ? reloads_.succeeded : reloads_.failed);
    reloads_.last_error = std::move(error);
  }

  [[nodiscard]] std::array<Alarm*, 15> alarms() {
    return {&refused_connections,
            &bad_requests,
            &evicted_connections,
            &lapsed_holds,
            &unfinished_responses,
            &unsearched_bodies,
            &missing_costs,
            &dropped_events,
            &refusal_sync_failures,
            &identity.stale_lookups,
            &identity.failed_lookups,
            &identity.skipped_lookups,
            &identity.unusable_attributes,
            &identity.unreadable_addresses,
            &identity.ignored_addresses};
  }

  [[nodiscard]] Reloads reloads() const {
    const std::scoped_lock lock(mutex_);
    return reloads_;
  }

  const Instant started_at = system_now();
  std::atomic<std::size_t> open_connections = 0;
  std::atomic<bool> is_serving = false;  // Every listener has started.
  Alarm refused_connections{
      "refused_connections", Alarm::Severity::degraded,
      "a connection was turned away, on which callers often fail open; raise server.max_connections"};
  Alarm bad_requests{"bad_requests", Alarm::Severity::warning,
                     "a check could not be read, on which callers often fail open"};
  Alarm evicted_connections{
      "evicted_connections", Alarm::Severity::warning,
      "a connection of the untrusted peer that had the most was closed to make room; raise "
      "server.max_connections, or list the peer in client_ip.trusted_proxies"};
  Alarm lapsed_holds{
      "proxy_lapsed_holds", Alarm::Severity::degraded,
      "a hold ran out or was lost while its request went on; its slots are free until the store renews them"};
  Alarm unfinished_responses{"proxy_unfinished_responses", Alarm::Severity::warning,
                             "the app's response to a client that had left was cut off by a timeout or the "
                             "route's hold, so its slots "
                             "were freed while the app may still be at work"};
  Alarm unsearched_bodies{"proxy_unsearched_bodies", Alarm::Severity::warning,
                          "a request got a 503, as there was no room to hold its body and search it; raise "
                          "proxy.max_searched_total"};
  std::atomic<std::int64_t> searched_bytes = 0;  // The part of proxy.max_searched_total that is in use.
  std::array<std::atomic<std::int64_t>, 4096> searched_bytes_by_client{};  // By the hash of the address.
  Alarm missing_costs{"proxy_missing_costs", Alarm::Severity::warning,
                      "the true cost was not found in a response, so its estimate stands"};
  Alarm dropped_events{"dropped_events", Alarm::Severity::warning,
                       "an event was given up, since events.url failed for too long or too many were "
                       "waiting; it has its line in the log"};
  Alarm refusal_sync_failures{
      "refusal_sync_failures", Alarm::Severity::warning,
      "recent refusals could not be shared through Redis, so the dashboard and explain may lack some; "
      "no decision depends on them"};
  std::atomic<std::int64_t> events = 0;
  std::atomic<std::int64_t> waiting_events = 0;
  std::atomic<std::int64_t> delivered_events = 0;
  std::atomic<std::int64_t> failed_event_deliveries = 0;
  IdentityMetrics identity;
  std::array<log::RateLimit, 64> advice_lines;  // For advice on requests that were turned away, by its hash.
  engine::RefusalLog refusal_log;
  std::deque<engine::ThreadMetrics> threads;  // One per thread, all made before any starts.

 private:
  mutable std::mutex mutex_;
  Reloads reloads_;
};

}  // namespace penstock::server
