#pragma once

#include "frontends/envoy/grpc/wire.hpp"

struct nghttp2_session;

namespace penstock::server::grpc {

inline constexpr std::size_t max_streams = 256;

// What a session knows of one call. Its user owns it, and may add to it.
struct Stream {
  std::int32_t id = 0;
  std::string response;  // Messages that wait to be sent.
  std::size_t sent = 0;
  bool streaming = false;  // More messages may follow.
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
    virtual void on_end(Stream& stream) = 0;     // The request has ended.
    virtual void on_closed(Stream& stream) = 0;  // The session is done with the stream.

   protected:
    ~Events() = default;
  };

  explicit Session(Events& events);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  void receive(std::string_view bytes);

  // Appends what is to be sent, until `out` has grown by about `max_bytes`.
  void send(std::string& out, std::size_t max_bytes);

  // Starts the response. The trailer with status 0 follows once `stream.streaming` is false.
  void respond(Stream& stream);
  void resume(const Stream& stream);  // Call after changing `response` or `streaming`.

  void fail(const Stream& stream, const Status& status, int http_status = 200);
  void cancel(const Stream& stream);

  // announce_end() tells the client to start no more calls, and end() refuses any more.
  void announce_end();
  void end();

  // A client that resets too many streams between two calls of this is disconnected.
  void clear_reset_count() { resets_ = 0; }

  [[nodiscard]] bool is_over() const;

 private:
  struct Callbacks;

  Events& events_;
  nghttp2_session* session_ = nullptr;
  std::size_t header_bytes_ = 0;  // Of the current block.
  std::size_t resets_ = 0;
  bool broken_ = false;
};

}  // namespace penstock::server::grpc
