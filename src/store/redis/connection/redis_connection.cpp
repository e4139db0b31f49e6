#include "store/redis/connection/redis_connection.hpp"

#include <hiredis/hiredis.h>

#include <algorithm>

#include "base/text.hpp"
#include "net/resp/codec.hpp"

namespace penstock::store::redis {
namespace {

constexpr auto credentials_refused = net::CloseReason::Kind::credentials;
constexpr std::size_t input_limit = 1 << 20;
constexpr std::size_t max_partial_reply = 64 << 20;
constexpr std::size_t max_logged_error = 240;

}  // namespace

bool Reply::is_error() const { return reply_ != nullptr && reply_->type == REDIS_REPLY_ERROR; }

std::string_view Reply::text() const {
  return reply_ != nullptr && reply_->str != nullptr ? std::string_view(reply_->str, reply_->len) : "";
}

std::optional<std::int64_t> Reply::integer() const {
  return reply_ != nullptr && reply_->type == REDIS_REPLY_INTEGER ? reply_->integer : parse_digits(text());
}

std::size_t Reply::size() const {
  return reply_ != nullptr && reply_->type == REDIS_REPLY_ARRAY ? reply_->elements : 0;
}

Reply Reply::operator[](std::size_t index) const {
  return Reply(index < size() ? reply_->element[index] : nullptr);
}

std::string_view info_field(std::string_view info, std::string_view name) {
  while (!info.empty()) {
    std::string_view line = take_until(info, '\n');
    if (take_until(line, ':') == name) {
      return trim(line);
    }
  }
  return {};
}

net::CloseReason explain(std::string_view error) {
  std::string text(error.substr(0, max_logged_error));
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  const auto mentions = [&](std::string_view words) { return error.find(words) != std::string_view::npos; };
  if (mentions("NOAUTH")) {
    return {"it wants a password; give one in the URL, or as store.password_file or store.password_env",
            credentials_refused};
  }
  if (mentions("NOPERM") || mentions("can't run this command") || mentions("ACL failure") ||
      mentions("can't access at least one")) {
    return {"its ACL lacks a grant that Penstock needs (" + text + ")", credentials_refused};
  }
  if (mentions("OOM ")) {
    return {"it is out of memory; raise maxmemory (" + text + ")"};
  }
  if (error.starts_with("MOVED")) {
    return {"it is part of a cluster; start the URL with redis+cluster://"};
  }
  return {"it answered: " + text};
}

RedisConnection::RedisConnection(net::Loop& loop, Secrets* secrets,
                                 std::function<void(const net::CloseReason&)> on_lost)
    : loop_(loop), secrets_(secrets), on_lost_(std::move(on_lost)), reader_(nullptr, redisReaderFree) {}

RedisConnection::~RedisConnection() = default;

void RedisConnection::open(const net::Endpoint& to, const Credentials& configured, Micros timeout) {
  close();
  tls_ = secrets_ != nullptr ? secrets_->tls() : std::nullopt;
  const Credentials credentials = secrets_ != nullptr ? secrets_->current(configured) : configured;
  reader_.reset(redisReaderCreate());
  stream_ = std::make_unique<net::Stream>(loop_, static_cast<Events&>(*this), to, timeout,
                                          tls_ ? &*tls_ : nullptr, input_limit);
  if (credentials.username.empty() && credentials.password.empty()) {
    return;
  }
  // The error's own text is never shown, since some repeat the command's arguments.
  const OnReply check = [this](const Reply& reply) {
    if (reply.is_error()) {
      on_close({reply.text().starts_with("WRONGPASS")
                    ? "it refused the user name or the password"
                    : "it refused AUTH; it may have no password set, or be full or in protected mode",
                credentials_refused});
    }
  };
  if (credentials.username.empty()) {
    send({"AUTH", credentials.password}, check);
  } else {
    send({"AUTH", credentials.username, credentials.password}, check);
  }
}

void RedisConnection::close() {
  ++generation_;
  stream_.reset();
  connected_ = has_replied_ = false;
  waiting_.clear();
}

void RedisConnection::send(const std::vector<std::string_view>& words, OnReply on_reply) {
  net::resp::append_array(buffer(), words.size());
  for (const std::string_view word : words) {
    net::resp::append_bulk(buffer(), word);
  }
  expect(std::move(on_reply));
  flush();
}

void RedisConnection::expect(OnReply on_reply) {
  if (waiting_.empty()) {
    silent_since_ = Monotonic::now();
  }
  waiting_.push_back(std::move(on_reply));
}

void RedisConnection::on_open() {
  connected_ = true;
  silent_since_ = Monotonic::now();
}

void RedisConnection::on_input() {
  const std::string_view input = stream_->input();
  redisReaderFeed(reader_.get(), input.data(), input.size());
  stream_->consume(input.size());
  for (const std::uint64_t generation = generation_; generation == generation_;) {
    void* parsed = nullptr;
    const bool sound = redisReaderGetReply(reader_.get(), &parsed) == REDIS_OK;
    const std::unique_ptr<void, void (*)(void*)> owner(parsed, freeReplyObject);
    const Reply reply(static_cast<const redisReply*>(parsed));
    if (!sound || reader_->len > max_partial_reply) {
      on_close({"it does not speak the Redis protocol; check the port"});
    } else if (parsed == nullptr) {
      if (stream_->ended()) {
        on_close({"it closed the connection"});
      }
      return;
    } else if (waiting_.empty()) {
      on_close(explain(reply.text()));
    } else {
      const OnReply on_reply = std::move(waiting_.front());
      waiting_.pop_front();
      has_replied_ = true;
      silent_since_ = last_reply_ = Monotonic::now();
      on_reply(reply);
    }
  }
}

std::string RedisConnection::hint() const {
  if (!connected_ || has_replied_) {
    return "";
  }
  return tls_ ? " (if that port has no TLS, start the URL with redis)"
              : " (if that port wants TLS, start the URL with rediss)";
}

void RedisConnection::on_close(const net::CloseReason& why) {
  std::string advice = hint();
  if (why.text.find("certificate was refused") != std::string::npos) {
    advice = " (store.tls.ca_file names its authority, and store.tls.server_name the name to expect)";
  } else if (why.text.find("alert") != std::string::npos) {
    advice = " (if it wants a client certificate, check store.tls.cert_file and store.tls.key_file)";
  }
  const net::CloseReason reason{why.text + advice, why.kind};
  close();
  on_lost_(reason);
}

}  // namespace penstock::store::redis
