#pragma once

#include <set>

#include "net/loop.hpp"
#include "penstock/result.hpp"
#include "store/redis/context.hpp"

namespace penstock::store::redis {

// What one server says of itself. A text is empty if the server would not tell.
struct Inspection {
  std::string version{};
  std::string eviction_policy{};
  bool has_max_memory = true;
  bool refuses_keys = false;  // The ACL's key patterns leave out the prefix.
  bool has_overrides = false;
  std::size_t cluster_masters = 0;                      // 0 unless it shows a slot map.
  Micros round_trip{};                                  // The median of several.
  std::set<std::string, std::less<>> missing_grants{};  // As an ACL spells them, such as `+zadd`.
};

// Asks the server, and tries each command that Penstock can need on a scratch key, which it removes or lets
// expire.
Result<Inspection> inspect(net::Loop& loop, Context& context, const net::Endpoint& server);

}  // namespace penstock::store::redis
