#pragma once

#include <memory>
#include <vector>

#include "store/redis/connection/node.hpp"

namespace penstock::store::redis {

// Gets transactions to the servers that hold their keys.
class Router {
 public:
  virtual ~Router() = default;

  // The transaction must lie in one slot.
  virtual void send(Task task) = 0;

  // The servers that hold keys, as far as they are known.
  [[nodiscard]] virtual std::vector<net::Endpoint> masters() = 0;

  // The server that holds a slot, as far as it is known.
  [[nodiscard]] virtual Node* node_for(std::uint16_t slot) = 0;

  // Has the servers' roles looked up again.
  virtual void refresh() = 0;

  // Whether the first connection attempt has succeeded or failed.
  [[nodiscard]] virtual bool first_attempt_done() = 0;
};

// For one server, or the one that Sentinel names.
std::unique_ptr<Router> make_single_router(net::Loop& loop, Context& context, RedisMetrics* metrics);

std::unique_ptr<Router> make_cluster_router(net::Loop& loop, Context& context, RedisMetrics* metrics);

}  // namespace penstock::store::redis
