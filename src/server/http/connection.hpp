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
  enum class Bodies : std::uint8_t { buffered, streamed };

  Connection(Site& site, Arrival arrival, Bodies bodies = Bodies::buffered);

  // Must lead to exactly one finish_response() or end_exchange(), now or later. The head and the body
  // last until then. A streamed body is empty here, and comes from read_body().
  virtual void on_request(const Head& head, std::string_view body) = 0;

  // These three are called while an answer is owed. The client has sent, taken or ended something;
  virtual void on_progress() {}
  // time has passed;
  virtual void on_tick(Deadline /*now*/) {}
  // or the client has gone. What is then finished goes nowhere.
  virtual void on_abandoned() {}

  // Answers a request that cannot be served. The head may be incomplete.
  virtual void reject(const Fault& fault) { respond_with(fault.status, fault.error); }

  // The same, and then closes.
  void refuse(const Fault& fault);

  // A response is started, given header lines through the buffer that this returns, and finished.
  std::string& start_response(int status);
  void finish_response(std::string_view json);

  void respond_with(int status, const Error& error, std::string_view header_lines = {});

  // For a response that is written straight to the client: append_persistence() adds the Connection
  // header that it needs, and end_exchange() follows its last byte.
  void append_persistence(std::string& out, bool must_close);
  void end_exchange();

  // Appends what has arrived of the request's body.
  Step read_body(std::string& out);

  // Drops the client without another byte.
  void close();

  [[nodiscard]] net::Stream* client() const { return stream_.get(); }  // Null once it has gone.
  [[nodiscard]] const RequestParser& parser() const { return parser_; }

 private:
  enum class Phase : std::uint8_t { idle, head, body, answering, closing, closed };

  void on_input() final;
  void on_drained() final;
  void on_close(std::string_view why) final;

  void serve();
  bool read_request(std::string_view& input);
  bool read_head(std::string_view& input);
  void enter(Phase phase);

  std::unique_ptr<net::Stream> stream_;  // Null once the client has gone.
  RequestParser parser_;
  std::string body_;
  Phase phase_ = Phase::idle;
  bool serving_ = false;
  bool last_response_ = false;
  bool over_capacity_;
  Bodies bodies_;
  // When the phase was first seen by a tick, so that requests need not read the clock.
  std::optional<Deadline> since_;
  Deadline last_discarded_;
};

}  // namespace penstock::server::http
