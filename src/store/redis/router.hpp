#pragma once

#include <memory>
#include <vector>

#include "store/redis/node.hpp"

namespace penstock::store::redis {

// Gets bills to the servers that hold their keys.
class Router {
 public:
  virtual ~Router() = default;

  // Returns false, having called nothing, if the bill has its answer already: that it failed.
  virtual bool send(Bill& bill, Deadline deadline) = 0;

  // The servers that hold keys, as far as they are known.
  [[nodiscard]] virtual std::vector<Node*> masters() = 0;

  // The server that holds a slot, as far as it is known.
  [[nodiscard]] virtual Node* node_for(std::uint16_t slot) = 0;

  // Has the servers' roles looked up again.
  virtual void doubt() = 0;

  // Whether the first attempt to reach the store has ended, well or not.
  [[nodiscard]] virtual bool settled() = 0;
};

// For one server, or the one that Sentinel names.
std::unique_ptr<Router> make_single_router(net::Loop& loop, Context& context, Local& local);

std::unique_ptr<Router> make_cluster_router(net::Loop& loop, Context& context, Local& local);

}  // namespace penstock::store::redis
