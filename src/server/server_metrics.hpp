#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>

#include "base/alarm.hpp"
#include "engine/thread_metrics.hpp"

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
  engine::RefusalLog refusal_log;
  std::deque<engine::ThreadMetrics> threads;  // One per thread, all made before any starts.

 private:
  mutable std::mutex mutex_;
  Reloads reloads_;
};

}  // namespace penstock::server
