#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "store/redis/connection/redis_connection.hpp"
#include "store/redis/context.hpp"

namespace penstock::store::redis {

// Polls for the topology: who is master, or who serves which slots. It stays with a server that answers, and
// otherwise tries the next.
class Poller {
 public:
  struct Plan {
    std::vector<net::Endpoint> servers;
    Credentials credentials;
    std::vector<std::string_view> question;
    Micros interval;  // While all is well.
    // Returns why the answer is of no use, if it is not.
    std::function<std::optional<std::string>(const Reply&, const net::Endpoint& from)> on_answer;
    std::function<void(const std::string& why)> on_all_failed;  // Every server has failed in turn.
    std::function<bool()> is_healthy;
    std::function<bool(const net::Endpoint&)> is_suspect;  // Such a server is asked only if all are.
  };

  Poller(net::Loop& loop, Context& context, Plan plan);

  // Asks again soon.
  void poll_soon();

  // Also asks these from now on, in place of those that were added before.
  void add_servers(const std::vector<net::Endpoint>& servers);

 private:
  void on_timer();
  void choose_server();
  void on_reply(const Reply& reply);
  void try_next_server(const std::string& why);

  Plan plan_;
  std::size_t seeds_;
  Micros timeout_;
  RedisConnection connection_;
  net::Endpoint asked_;
  std::size_t next_ = 0;
  std::size_t failures_ = 0;
  std::string worst_failure_;
  bool waiting_ = false;
  Deadline last_asked_;
  net::Timer timer_;
};

}  // namespace penstock::store::redis
