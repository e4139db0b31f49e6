#pragma once

#include <memory>
#include <optional>

#include "net/loop.hpp"
#include "store/bill.hpp"
#include "store/changes.hpp"
#include "store/redis/context.hpp"

namespace penstock::store::redis {

class Feed;
class Router;

// One thread's way to Redis. It starts to connect at once, and keeps trying.
class RedisStore {
 public:
  RedisStore(net::Loop& loop, Context& context, Tallies* tallies = nullptr);
  ~RedisStore();

  // Returns true if the bill has its answer already. Otherwise its `on_answer` is called from the
  // loop within the timeout, and until then it must stay as it is. Requires at least one charge.
  bool submit(Bill& bill);

  // From now on keeps `replica` in step with Redis. One thread does that for the process.
  void follow(Replica replica);

  // Requires follow(). Calls back once, within a few seconds.
  void write(std::vector<Change> changes, std::function<void(const std::optional<Error>&)> on_written);

  // Runs the loop until the first attempt to connect has ended, for `patience` at most.
  void await_connection(Micros patience);

  // Runs the loop until every key under the prefix has been removed.
  std::optional<Error> remove_all_keys();

 private:
  net::Loop& loop_;
  Context& context_;
  Local local_;
  std::unique_ptr<Router> router_;
  std::unique_ptr<Feed> feed_;
};

}  // namespace penstock::store::redis
