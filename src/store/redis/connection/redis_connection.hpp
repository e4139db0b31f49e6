#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "net/stream.hpp"
#include "store/redis/connection/secrets.hpp"

struct redisReader;
struct redisReply;

namespace penstock::store::redis {

// A view of a reply, valid during its callback. A missing element reads as empty, so an unexpected reply is
// harmless.
class Reply {
 public:
  explicit Reply(const redisReply* reply) : reply_(reply) {}

  [[nodiscard]] bool is_error() const;
  [[nodiscard]] std::string_view text() const;
  [[nodiscard]] std::optional<std::int64_t> integer() const;  // Also of a string of digits.
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] Reply operator[](std::size_t index) const;

 private:
  const redisReply* reply_;
};

// The value of one field in the reply to INFO, or nothing.
std::string_view info_field(std::string_view info, std::string_view name);

// An error from Redis for a log line, with advice where its cause is a common one.
net::CloseReason explain(std::string_view error);

// One connection to a server at a time. Each reply goes to the callback that was queued with its
// command, and closing drops the callbacks, so no reply can reach another's.
class RedisConnection final : private net::Stream::Events {
 public:
  using OnReply = std::function<void(const Reply&)>;

  // The callbacks may close and reopen the connection, but not destroy it. `on_lost` finds it closed. Without
  // `secrets`, there is no TLS.
  RedisConnection(net::Loop& loop, Secrets* secrets,
                  std::function<void(const net::CloseReason& why)> on_lost);
  ~RedisConnection();

  // Commands may be sent at once.
  void open(const net::Endpoint& to, const Credentials& configured, Micros timeout);
  void close();

  void send(const std::vector<std::string_view>& words, OnReply on_reply);

  // To send a command that is written straight to the buffer: append it, call expect(), and flush.
  [[nodiscard]] std::string& buffer() { return stream_->output(); }
  void expect(OnReply on_reply);
  void flush() { stream_->flush(); }

  [[nodiscard]] bool is_open() const { return stream_ != nullptr; }
  [[nodiscard]] bool is_connected() const { return connected_; }

  // Advice to add to a failure, if the server accepted the connection but never replied.
  [[nodiscard]] std::string hint() const;

  [[nodiscard]] Deadline last_reply() const { return last_reply_; }

  // Since when a reply has been due without one coming. Deadline::max() if none is due.
  [[nodiscard]] Deadline silent_since() const { return waiting_.empty() ? Deadline::max() : silent_since_; }

 private:
  void on_open() override;
  void on_input() override;
  void on_close(const net::CloseReason& why) override;

  net::Loop& loop_;
  Secrets* secrets_;
  std::optional<net::TlsContext> tls_;
  std::function<void(const net::CloseReason&)> on_lost_;
  std::unique_ptr<net::Stream> stream_;
  bool connected_ = false;
  bool has_replied_ = false;
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
  std::deque<OnReply> waiting_;
  std::uint64_t generation_ = 0;
  Deadline last_reply_;
  Deadline silent_since_;
};

}  // namespace penstock::store::redis
