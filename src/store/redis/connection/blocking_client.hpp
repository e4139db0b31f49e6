#pragma once

#include "store/redis/connection/redis_connection.hpp"
#include "store/redis/context.hpp"

namespace penstock::store::redis {

// A connection for commands that wait for each reply, such as the doctor and a replay's clean-up. It runs the
// loop meanwhile, for the store's timeout at most.
class BlockingClient {
 public:
  BlockingClient(net::Loop& loop, Context& context, const net::Endpoint& server);

  // Queues a command without waiting. An error reply becomes the failure.
  void send(const std::vector<std::string_view>& words);

  // Waits for every reply. `on_reply` gets this command's, even if it is an error. Does nothing after a
  // failure.
  void ask(const std::vector<std::string_view>& words, const RedisConnection::OnReply& on_reply);

  // Why the connection is of no more use, if it is not.
  std::optional<std::string> failure;

 private:
  net::Loop& loop_;
  Micros timeout_;
  RedisConnection connection_;
};

}  // namespace penstock::store::redis
