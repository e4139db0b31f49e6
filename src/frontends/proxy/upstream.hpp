#pragma once

#include <deque>

#include "config/config.hpp"
#include "net/http/parser.hpp"
#include "net/stream.hpp"

namespace penstock::server::proxy {

// One connection to the app.
class Upstream final : private net::Stream::Events {
 public:
  class User {
   public:
    // Reports any event. The user may destroy the upstream.
    virtual void on_upstream(Upstream& upstream) = 0;

   protected:
    ~User() = default;
  };

  Upstream(net::Loop& loop, const config::Proxy& settings, const net::TlsContext* tls);

  // Whether nothing more will arrive. What has arrived can still be read.
  [[nodiscard]] bool is_over() const { return failure.has_value() || stream.ended(); }

  User* user = nullptr;
  net::Stream stream;
  http::ResponseParser parser;
  std::optional<net::CloseReason> failure;
  bool connected = false;
  bool reused = false;
  std::optional<Deadline> idle_since;  // The first tick that saw it in the pool.

 private:
  void on_open() override;
  void on_input() override { user->on_upstream(*this); }
  void on_drained() override { user->on_upstream(*this); }
  void on_close(const net::CloseReason& why) override;
};

// One thread's idle connections to the app.
class UpstreamPool final : private Upstream::User {
 public:
  static constexpr std::size_t max_idle = 512;

  UpstreamPool(net::Loop& loop, const config::Proxy& settings, std::optional<net::TlsContext> tls)
      : loop_(loop), settings_(settings), tls_(std::move(tls)) {}

  // Returns the most recently used connection, which the app is least likely to be closing, or else a new
  // one.
  std::unique_ptr<Upstream> take(Upstream::User& user);
  std::unique_ptr<Upstream> open(Upstream::User& user);

  // Pools the connection if it is reusable.
  void give_back(std::unique_ptr<Upstream> upstream);

  void tick(Deadline now);

 private:
  void on_upstream(Upstream& upstream) override;

  net::Loop& loop_;
  const config::Proxy& settings_;
  std::optional<net::TlsContext> tls_;
  std::deque<std::unique_ptr<Upstream>> idle_;  // Oldest first.
};

}  // namespace penstock::server::proxy
