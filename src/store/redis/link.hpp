#pragma once

#include <deque>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "net/stream.hpp"
#include "store/redis/options.hpp"

struct redisReader;
struct redisReply;

namespace penstock::store::redis {

// A view of a reply, valid during the callback that gets it. Asking for what is not there gives
// nothing, so an unexpected reply cannot do harm.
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

// An error from Redis for a log line, with advice where its cause is a common one.
std::string explain(std::string_view error);

void append_array(std::string& out, std::size_t size);
void append_bulk(std::string& out, std::string_view text, std::string_view more = {});

// One connection to a server at a time. Each reply goes to the callback that was queued with its
// command, and closing drops the callbacks, so no reply can reach another's.
class Link final : private net::Stream::Events {
 public:
  using OnReply = std::function<void(const Reply&)>;

  // The callbacks may close the link and open it again, but not destroy it. `on_lost` finds it closed.
  Link(net::Loop& loop, const net::TlsContext* tls, std::function<void(const std::string& why)> on_lost);
  ~Link();

  // Commands may be sent at once.
  void open(const net::Endpoint& to, const Credentials& credentials, Micros patience);
  void close();

  void send(std::initializer_list<std::string_view> words, OnReply on_reply);

  // To send a command that is written straight to the buffer: append it, call expect(), and flush.
  [[nodiscard]] std::string& buffer() { return stream_->output(); }
  void expect(OnReply on_reply);
  void flush() { stream_->flush(); }

  [[nodiscard]] bool is_open() const { return stream_ != nullptr; }
  [[nodiscard]] bool is_connected() const { return connected_; }

  // To add to the reason for a failure, if the server took the connection and has never replied.
  [[nodiscard]] std::string hint() const;

  [[nodiscard]] Deadline last_reply() const { return last_reply_; }

  // Since when a reply has been due without one coming. Deadline::max() if none is due.
  [[nodiscard]] Deadline silent_since() const { return waiting_.empty() ? Deadline::max() : silent_since_; }

 private:
  void on_open() override;
  void on_input() override;
  void on_close(std::string_view why) override;

  net::Loop& loop_;
  const net::TlsContext* tls_;
  std::function<void(const std::string&)> on_lost_;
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
