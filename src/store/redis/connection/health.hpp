#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/time.hpp"
#include "store/outcome.hpp"

namespace penstock::store::redis {

// How long one server's replies to scripts have taken, on any thread. Thread-safe.
class Latency {
 public:
  explicit Latency(Micros timeout) : slow_(timeout / 2) {}

  void note(Deadline sent, Deadline received);

  [[nodiscard]] Micros last() const { return last_.load(std::memory_order_relaxed); }

  // Whether the last reply was slow, however long ago it came, or another was in the last second.
  [[nodiscard]] bool is_slow(Deadline now) const;

 private:
  Micros slow_;
  std::atomic<Micros> last_{};
  std::atomic<Deadline> last_slow_{};
};

// Tracks server health across threads, so that each event is logged once. Thread-safe.
class Health {
 public:
  // Each connection pairs down() with up(). A server's first down() and last up() are logged.
  void down(const std::string& server, const std::string& why);
  void update_reason(const std::string& server, const std::string& why);  // Logs a changed reason.
  void up(const std::string& server, std::string_view news);

  // A server answers, but refuses checks: it is full, say, or lacks a grant.
  void refused(const std::string& server, const std::string& why);
  void charged() {
    if (refusing_.load(std::memory_order_relaxed)) {
      end_refusal();
    }
  }

  // A server answers, but checks ran out of time.
  void overloaded(const std::string& server);

  // Logs `line` unless this topic was logged in the last minute. Topics are few.
  void warn(const std::string& topic, const std::string& line);

  // All connections to one server share the result.
  [[nodiscard]] std::shared_ptr<Latency> latency_of(const std::string& server, Micros timeout);

  [[nodiscard]] std::optional<StoreProblem> problem() const;
  [[nodiscard]] std::size_t outages() const;  // Servers that are down.

 private:
  struct Outage {
    int connections = 0;
    std::string why;
  };

  void end_refusal();

  mutable std::mutex mutex_;
  std::map<std::string, Outage> outages_;
  std::map<std::string, Deadline> warned_;
  std::map<std::string, std::weak_ptr<Latency>> latencies_;
  std::atomic<bool> refusing_ = false;
  std::string refusal_;
  Deadline last_refusal_;
  Deadline overloaded_until_;
};

}  // namespace penstock::store::redis
