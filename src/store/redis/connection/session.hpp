#pragma once

#include <functional>
#include <optional>
#include <string>

#include "store/redis/connection/redis_connection.hpp"
#include "store/redis/context.hpp"

namespace penstock::store::redis {

// Keeps one connection ready for scripts: it connects, shakes hands, tracks the server's clock, and
// reconnects. It is also the circuit breaker, which is open while the state is `down`.
class Session {
 public:
  enum class State : std::uint8_t {
    connecting,  // Nothing has gone wrong yet, so checks may wait for it.
    ready,
    down,  // Still trying, but checks do not wait.
  };

  struct Events {
    std::function<void()> on_ready;
    std::function<void()> on_lost;  // No reply will come for what was sent. The state may be `down`.
    std::function<std::optional<std::string>()> hash_tag;  // One whose slot this server has, if there is any.
  };

  // `name` stands for the server in logs.
  Session(net::Loop& loop, Context& context, std::string name, Events events);
  ~Session();

  // Does nothing if the address is the current one.
  void point_at(const net::Endpoint& address);

  // Disconnects and opens the breaker.
  void fail(const net::CloseReason& why);

  // Logs the end of any outage, for a server that is no longer needed.
  void retire();

  // Call after sending, so that silence is noticed.
  void watch() {
    if (connection_.silent_since() != Deadline::max()) {
      timer_.start_by(connection_.silent_since() + longest_silence());
    }
  }

  void load_scripts();

  // Redis read `redis_now` from its clock between `sent` and the latest reply.
  void note_time(Instant redis_now, Deadline sent);

  [[nodiscard]] Instant on_redis_clock(Deadline when) const {
    return Instant{std::chrono::floor<Micros>(when.time_since_epoch()) + clock_offset_};
  }

  [[nodiscard]] Deadline on_own_clock(Instant when) const {
    return Deadline{when.time_since_epoch() - clock_offset_};
  }

  [[nodiscard]] const Latency& latency() const { return *latency_; }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] RedisConnection& connection() { return connection_; }
  [[nodiscard]] const RedisConnection& connection() const { return connection_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::optional<net::Endpoint>& address() const { return address_; }

 private:
  void connect();
  void send_required(const std::vector<std::string_view>& words);  // An error fails the session.
  void shake_hands();
  void check_memory_policy(std::string_view info);
  void probe();
  void send_probe(const std::string& key, std::string earlier_error);
  void on_probe(Instant redis_now, Deadline sent);
  void check_round_trip();
  void lost(const net::CloseReason& why);
  void mark_down(const net::CloseReason& why);
  void tick();
  [[nodiscard]] Micros timeout() const;
  [[nodiscard]] Micros longest_silence() const;

  Context& context_;
  std::string name_;
  Events events_;
  std::shared_ptr<Latency> latency_;
  int slow_probes_ = 0;  // In a row.
  RedisConnection connection_;
  std::optional<net::Endpoint> address_;
  State state_ = State::connecting;
  Deadline since_;     // When the state, or the attempt to connect, began.
  Deadline last_run_;  // Of a script. Replies to other commands do not show that checks would run.
  Micros backoff_{};
  Micros clock_offset_{};
  net::Timer timer_;
  net::Timer recheck_timer_;
  net::Timer silence_timer_;
};

}  // namespace penstock::store::redis
