#pragma once

#include <memory>
#include <optional>

#include "net/loop.hpp"
#include "store/changes.hpp"
#include "store/redis/context.hpp"
#include "store/redis/report_exchange.hpp"
#include "store/store.hpp"

namespace penstock::store::redis {

class OverrideSync;
class Router;

// One thread's Redis client. It connects at once, and keeps retrying.
class RedisStore final : public Store {
 public:
  RedisStore(net::Loop& loop, Context& context, RedisMetrics* metrics = nullptr);
  ~RedisStore() override;

  // Answers within the timeout. The transaction needs at least one limit, and on a cluster must lie in one
  // slot.
  void submit(Completion completion) override;

  // From now on keeps `replica` in step with Redis. One thread does that for the process.
  void follow(Replica replica);

  // Requires follow(). Calls back once, within a few seconds.
  void write(std::vector<Change> changes, std::function<void(const std::optional<Error>&)> on_written);

  // The exchange uses this store's connections, so it must not be destroyed while the loop still runs.
  std::unique_ptr<ReportExchange> exchange_reports(std::string topic, Micros lifetime,
                                                   ReportExchange::OnFailure on_publish_failure);

  // Runs the loop until the first connection attempt ends, and any live overrides have been read. It gives up
  // after `timeout` without progress.
  void await_connection(Micros timeout);

  // The servers that hold keys, as far as they are known.
  [[nodiscard]] std::vector<net::Endpoint> masters() const;

  // Runs the loop until every key under the prefix has been removed.
  std::optional<Error> remove_all_keys();

 private:
  net::Loop& loop_;
  Context& context_;
  std::unique_ptr<Router> router_;
  std::unique_ptr<OverrideSync> override_sync_;
};

}  // namespace penstock::store::redis
