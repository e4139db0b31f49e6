#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>

#include "engine/meter.hpp"

namespace penstock::server {

// What a server's threads share of its state, for the cap on connections, the metrics and the dashboard.
struct Vitals {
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
  std::deque<engine::Meter> meters;  // One for each site, all made before any thread starts.

 private:
  mutable std::mutex mutex_;
  Reloads reloads_;
};

}  // namespace penstock::server
