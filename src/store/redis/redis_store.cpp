#include "store/redis/redis_store.hpp"

#include "base/error.hpp"
#include "store/redis/connection/blocking_client.hpp"
#include "store/redis/override_sync.hpp"
#include "store/redis/topology/router.hpp"

#include "base/log.hpp"

namespace penstock::store::redis {
namespace {

// Walks one server's keys, and removes those that match. Returns why it could not.
std::optional<std::string> remove_matching(net::Loop& loop, Context& context, const net::Endpoint& server) {
  BlockingClient client(loop, context, server);
  std::string cursor = "0";
  do {
    client.ask({"SCAN", cursor, "MATCH", context.options.prefix + ":*", "COUNT", "1000"},
               [&](const Reply& reply) {
                 if (reply.is_error()) {
                   client.failure = explain(reply.text()).text;
                 }
                 cursor = reply[0].text();
                 // The keys go one by one, since a cluster refuses a command that spans slots.
                 for (std::size_t i = 0; i < reply[1].size(); ++i) {
                   client.send({"UNLINK", reply[1][i].text()});
                 }
               });
  } while (!client.failure && cursor != "0");
  return client.failure;
}

}  // namespace

RedisStore::RedisStore(net::Loop& loop, Context& context, RedisMetrics* metrics)
    : loop_(loop),
      context_(context),
      router_(context.options.location.topology == Topology::cluster
                  ? make_cluster_router(loop, context, metrics)
                  : make_single_router(loop, context, metrics)) {}

RedisStore::~RedisStore() = default;

void RedisStore::submit(Completion completion) {
  const Deadline deadline = completion.transaction().due(context_.options.timeout);
  router_->send({.completion = std::move(completion), .deadline = deadline});
}

void RedisStore::follow(Replica replica) {
  override_sync_ = std::make_unique<OverrideSync>(loop_, context_, *router_, std::move(replica));
}

void RedisStore::write(std::vector<Change> changes,
                       std::function<void(const std::optional<Error>&)> on_written) {
  override_sync_->write(std::move(changes), std::move(on_written));
}

std::unique_ptr<ReportExchange> RedisStore::exchange_reports(std::string topic, Micros lifetime,
                                                             ReportExchange::OnFailure on_publish_failure) {
  return std::make_unique<ReportExchange>(loop_, context_, *router_, std::move(topic), lifetime,
                                          std::move(on_publish_failure));
}

void RedisStore::await_connection(Micros timeout) {
  const auto replies_read = [this] { return override_sync_ ? override_sync_->replies_read() : 0; };
  const auto is_over = [this] {
    return router_->first_attempt_done() && (!override_sync_ || override_sync_->has_tried());
  };
  for (std::uint64_t replies = 0;
       !loop_.run_until(is_over, Monotonic::now() + timeout) && replies_read() > replies;) {
    replies = replies_read();
  }
  if (override_sync_ && context_.awaits_overrides) {
    log::warn(
        "the live overrides and operators' blocks have not been read from Redis, and do not apply until they "
        "are");
  }
}

std::vector<net::Endpoint> RedisStore::masters() const { return router_->masters(); }

std::optional<Error> RedisStore::remove_all_keys() {
  for (const net::Endpoint& server : router_->masters()) {
    if (const std::optional<std::string> failure = remove_matching(loop_, context_, server)) {
      return make_error("store_unavailable", "cannot remove the keys {}:* from Redis at {}: {}",
                        context_.options.prefix, server.to_string(), *failure);
    }
  }
  return std::nullopt;
}

}  // namespace penstock::store::redis
