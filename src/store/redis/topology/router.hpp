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

  // The session of the server that holds this hash tag, or null unless it is ready.
  [[nodiscard]] Session* ready_session_for(std::string_view tag) {
    Node* const node = node_for(slot_of(tag));
    return node != nullptr && node->session().state() == Session::State::ready ? &node->session() : nullptr;
  }

  // Has the servers' roles looked up again.
  virtual void refresh() = 0;

  // Whether the first connection attempt has succeeded or failed.
  [[nodiscard]] virtual bool first_attempt_done() = 0;
};

// Whether an error only says that a Cluster's slots are moving, so that asking again may help.
inline bool is_resharding(const Context& context, std::string_view error) {
  return context.options.location.topology == Topology::cluster &&
         (error.starts_with("MOVED") || error.starts_with("ASK") || error.starts_with("TRYAGAIN") ||
          error.starts_with("CLUSTERDOWN"));
}

// For one server, or the one that Sentinel names.
std::unique_ptr<Router> make_single_router(net::Loop& loop, Context& context, RedisMetrics* metrics);

std::unique_ptr<Router> make_cluster_router(net::Loop& loop, Context& context, RedisMetrics* metrics);

}  // namespace penstock::store::redis
