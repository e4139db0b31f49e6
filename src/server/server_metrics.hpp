#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>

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
  engine::RefusalLog refusal_log;
  std::deque<engine::ThreadMetrics> threads;  // One per thread, all made before any starts.

 private:
  mutable std::mutex mutex_;
  Reloads reloads_;
};

}  // namespace penstock::server
