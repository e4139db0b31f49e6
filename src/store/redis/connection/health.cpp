#include "store/redis/connection/health.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/log.hpp"

namespace penstock::store::redis {
namespace {

// A nearly full Redis takes some writes and refuses others, which counts as one incident.
constexpr Micros quiet_after_refusal = std::chrono::seconds{1};
constexpr Micros refusal_stands = std::chrono::seconds{10};  // With no check since, nothing more is known.
constexpr Micros overload_stands = std::chrono::seconds{2};  // This outlasts the pause between two probes.
constexpr Micros slow_reply_memory = std::chrono::seconds{1};
constexpr Micros between_warnings = std::chrono::minutes{1};

}  // namespace

void Latency::note(Deadline sent, Deadline received) {
  const auto took = std::chrono::floor<Micros>(received - sent);
  last_.store(took, std::memory_order_relaxed);
  if (took > slow_) {
    last_slow_.store(received, std::memory_order_relaxed);
  }
}

bool Latency::is_slow(Deadline now) const {
  return last() > slow_ || now - last_slow_.load(std::memory_order_relaxed) < slow_reply_memory;
}

std::shared_ptr<Latency> Health::latency_of(const std::string& server, Micros timeout) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(latencies_, [](const auto& known) { return known.second.expired(); });
  std::shared_ptr<Latency> latency = latencies_[server].lock();
  if (!latency) {
    latencies_[server] = latency = std::make_shared<Latency>(timeout);
  }
  return latency;
}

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
