#pragma once

#include <memory>
#include <optional>

#include "net/ip_address.hpp"
#include "net/stream.hpp"
#include "server/site.hpp"

namespace penstock::server {

struct Arrival {
  Descriptor socket;
  std::optional<net::IpAddress> peer;  // Empty on a Unix socket.
  const net::TlsContext* tls = nullptr;
  bool over_capacity = false;  // It is only told so.
};

inline constexpr std::string_view too_many_connections =
    "the server has server.max_connections open; close some, or raise it";

// What every protocol's connection shares: the stream, the timeouts, the drain and the lingering close.
class Peer : public Connection, private net::Stream::Events {
 public:
  void tick(Deadline now) override;

 protected:
  enum class Phase : std::uint8_t {
    idle,
    receiving,  // A request has begun, and has server.request_timeout to arrive.
    answering,  // Work is under way, so the connection stays even if the client goes.
    closing,
    closed,
  };

  // A client that sends requests and reads no answers is served no further than this.
  static constexpr std::size_t max_unsent = 64 << 10;

  // How long after the drain starts a request may still be on its way.
  static constexpr Micros drain_grace = std::chrono::milliseconds{200};

  Peer(Site& site, Arrival arrival, std::size_t input_limit);

  // The client has sent, taken or ended something.
  virtual void serve() = 0;

  // Each of these two must lead to the closing phase: a request is late, or none has come for too long.
  virtual void on_late() = 0;
  virtual void on_idle() { close(); }

  // While answering: time has passed; or the client has gone, and close() is due once the work has ended.
  virtual void on_tick(Deadline /*now*/) {}
  virtual void on_abandoned() {}

  // Starts the phase's timeout afresh.
  void enter(Phase phase) {
    phase_ = phase;
    since_.reset();
  }

  // Sends what has been written. In the closing phase it also discards input, and closes when it can.
  void flush();

  // Drops the client without another byte.
  void close();

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] bool over_capacity() const { return over_capacity_; }
  [[nodiscard]] net::Stream* client() const { return stream_.get(); }  // Null once it has gone.

 private:
  void on_input() final { serve(); }
  void on_drained() final { serve(); }
  void on_close(std::string_view /*why*/) final { close(); }

  std::unique_ptr<net::Stream> stream_;
  Phase phase_ = Phase::idle;
  bool over_capacity_;
  // When the phase was first seen by a tick, so that requests need not read the clock.
  std::optional<Deadline> since_;
  Deadline last_discarded_;
};

}  // namespace penstock::server
