#pragma once

#include <memory>
#include <optional>
#include <string>

#include "net/ip_address.hpp"
#include "net/stream.hpp"
#include "server/http/parser.hpp"
#include "server/site.hpp"

namespace penstock::server::http {

inline constexpr std::size_t max_body_bytes = 256 << 10;

struct Arrival {
  Descriptor socket;
  std::optional<net::IpAddress> peer;  // Empty on a Unix socket.
  const net::TlsContext* tls = nullptr;
  bool over_capacity = false;  // It is only told so.
};

// Serves HTTP/1.1 requests one at a time and in order: keep-alive, pipelining, limits and timeouts.
// A subclass answers them.
class Connection : public server::Connection, private net::Stream::Events {
 public:
  void tick(Deadline now) final;

 protected:
  Connection(Site& site, Arrival arrival);

  // Must lead to exactly one finish_response(), now or later. The head and the body last until then.
  virtual void on_request(const Head& head, std::string_view body) = 0;

  // The client has gone while its answer is owed. An answer that was only being held back can be
  // finished now; it goes nowhere.
  virtual void on_abandoned() {}

  // A response is started, given header lines through the buffer that this returns, and finished.
  std::string& start_response(int status);
  void finish_response(std::string_view json);

  void respond_with(int status, const Error& error, std::string_view header_lines = {});

 private:
  enum class Phase : std::uint8_t { idle, head, body, answering, closing, closed };

  void on_input() final;
  void on_drained() final;
  void on_close(std::string_view why) final;

  void serve();
  bool read_request(std::string_view& input);
  void refuse(int status, const Error& error);
  void enter(Phase phase);
  void close();

  std::unique_ptr<net::Stream> stream_;  // Null once the client has gone.
  RequestParser parser_;
  std::string body_;
  Phase phase_ = Phase::idle;
  bool serving_ = false;
  bool last_response_ = false;
  bool over_capacity_;
  // When the phase was first seen by a tick, so that requests need not read the clock.
  std::optional<Deadline> since_;
};

}  // namespace penstock::server::http
