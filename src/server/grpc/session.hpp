#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/grpc/wire.hpp"

struct nghttp2_session;

namespace penstock::server::grpc {

inline constexpr std::size_t max_streams = 256;

// What a session knows of one call. Its user owns it, and may add to it.
struct Stream {
  std::int32_t id = 0;
  std::string response;  // Messages that wait to be sent.
  std::size_t sent = 0;
  bool goes_on = false;  // More messages may follow.
};

// A server's HTTP/2 session with gRPC's responses, without a socket: bytes go in and bytes come out.
class Session {
 public:
  class Events {
   public:
    virtual Stream* on_begin() = 0;  // Null refuses the call, which the client may then send again.
    virtual void on_header(Stream& stream, std::string_view name, std::string_view value) = 0;
    virtual void on_head(Stream& stream) = 0;
    virtual void on_data(Stream& stream, std::string_view bytes) = 0;
    virtual void on_end(Stream& stream) = 0;     // Of the request.
    virtual void on_closed(Stream& stream) = 0;  // The session is done with it.

   protected:
    ~Events() = default;
  };

  explicit Session(Events& events);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  void receive(std::string_view bytes);

  // Appends what is to be sent, until `out` has grown by about `most`.
  void send(std::string& out, std::size_t most);

  // Starts the response with what `stream` holds. Unless that goes on, status 0 follows it.
  void respond(Stream& stream);
  void resume(const Stream& stream);  // After more was added, or it has stopped going on.

  void fail(const Stream& stream, const Status& status, int http_status = 200);
  void cancel(const Stream& stream);

  // A graceful end: the first tells the client to start no more calls, and the second refuses any more.
  void announce_end();
  void end();

  // Forgives the resets so far. A client that sends too many between two calls is sent away.
  void forgive() { resets_ = 0; }

  [[nodiscard]] bool is_over() const;

 private:
  struct Callbacks;

  Events& events_;
  nghttp2_session* session_ = nullptr;
  std::size_t header_bytes_ = 0;  // Of the block in hand.
  std::size_t resets_ = 0;
  bool broken_ = false;
};

}  // namespace penstock::server::grpc
