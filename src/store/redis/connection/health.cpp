#include "store/redis/connection/health.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/log.hpp"

namespace penstock::store::redis {
namespace {

// A nearly full Redis takes some writes and refuses others, which counts as one incident.
constexpr Micros quiet_after_refusal = std::chrono::seconds{1};
constexpr Micros refusal_stands = std::chrono::seconds{10};  // With no check since, nothing more is known.
constexpr Micros overload_stands = std::chrono::seconds{1};
constexpr Micros between_warnings = std::chrono::minutes{1};

}  // namespace

void Health::down(const std::string& server, const std::string& why) {
  const std::scoped_lock lock(mutex_);
  Outage& outage = outages_[server];
  if (outage.connections++ == 0) {
    outage.why = why;
    log::error(
        fmt::format("store unavailable: Redis at {}: {}; each policy's on_store_error applies", server, why));
  }
}

void Health::update_reason(const std::string& server, const std::string& why) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(outages_[server].why, why) != why) {
    log::error(fmt::format("store still unavailable: Redis at {}: {}", server, why));
  }
}

void Health::up(const std::string& server, std::string_view news) {
  const std::scoped_lock lock(mutex_);
  if (--outages_[server].connections == 0) {
    outages_.erase(server);
    if (!news.empty()) {
      log::info(fmt::format("store available: Redis at {} {}", server, news));
    }
  }
}

void Health::refused(const std::string& server, const std::string& why) {
  const std::scoped_lock lock(mutex_);
  last_refusal_ = Monotonic::now();
  if (!refusing_.exchange(true)) {
    refusal_ = fmt::format("Redis at {}: {}", server, why);
    log::error(fmt::format("store refuses checks: {}; each policy's on_store_error applies", refusal_));
  }
}

void Health::end_refusal() {
  const std::scoped_lock lock(mutex_);
  if (Monotonic::now() - last_refusal_ > quiet_after_refusal && refusing_.exchange(false)) {
    log::info("store accepts checks again");
  }
}

void Health::warn(const std::string& topic, const std::string& line) {
  const std::scoped_lock lock(mutex_);
  const Deadline now = Monotonic::now();
  const auto [last, first] = warned_.try_emplace(topic, now);
  if (first || now - last->second >= between_warnings) {
    last->second = now;
    log::warn(line);
  }
}

void Health::overloaded(const std::string& server) {
  warn("overload",
       fmt::format("Redis at {} answers, but not within store.timeout; such checks are counted in this "
                   "process, or refused where a policy says deny",
                   server));
  const std::scoped_lock lock(mutex_);
  overloaded_until_ = Monotonic::now() + overload_stands;
}

std::size_t Health::outages() const {
  const std::scoped_lock lock(mutex_);
  return outages_.size();
}

std::optional<StoreProblem> Health::problem() const {
  const std::scoped_lock lock(mutex_);
  const Deadline now = Monotonic::now();
  if (!outages_.empty()) {
    return StoreProblem{StoreFailure::unavailable, fmt::format("Redis at {}: {}", outages_.begin()->first,
                                                               outages_.begin()->second.why)};
  }
  if (refusing_ && now - last_refusal_ < refusal_stands) {
    return StoreProblem{StoreFailure::unavailable, refusal_};
  }
  if (now < overloaded_until_) {
    return StoreProblem{StoreFailure::overloaded, "Redis answers, but not within store.timeout"};
  }
  return std::nullopt;
}

}  // namespace penstock::store::redis
