#include "store/redis/redis_store.hpp"

#include "base/error.hpp"
#include "store/redis/override_sync.hpp"
#include "store/redis/topology/router.hpp"

namespace penstock::store::redis {
namespace {

// Walks one server's keys, and removes those that match. Returns why it could not.
std::optional<std::string> remove_matching(net::Loop& loop, const Context& context,
                                           const net::Endpoint& server) {
  std::optional<std::string> failure;
  RedisConnection connection(loop, context.tls.get(),
                             [&](const net::CloseReason& why) { failure = why.text; });
  const Location& location = context.options.location;
  const RedisConnection::OnReply check = [&](const Reply& reply) {
    if (reply.is_error()) {
      failure = explain(reply.text()).text;
    }
  };
  connection.open(server, location.credentials, context.options.timeout);
  if (location.database != 0) {
    connection.send({"SELECT", std::to_string(location.database)}, check);
  }
  std::string cursor = "0";
  do {
    connection.send({"SCAN", cursor, "MATCH", context.options.prefix + ":*", "COUNT", "1000"},
                    [&](const Reply& reply) {
                      check(reply);
                      cursor = reply[0].text();
                      // One by one, since a cluster refuses a command that spans slots.
                      for (std::size_t i = 0; i < reply[1].size(); ++i) {
                        connection.send({"UNLINK", reply[1][i].text()}, check);
                      }
                    });
    if (!loop.run_until([&] { return failure || connection.silent_since() == Deadline::max(); },
                        Monotonic::now() + context.options.timeout)) {
      failure = "no reply";
    }
  } while (!failure && cursor != "0");
  return failure;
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

void RedisStore::await_connection(Micros timeout) {
  loop_.run_until(
      [this] { return router_->first_attempt_done() && (!override_sync_ || override_sync_->has_tried()); },
      Monotonic::now() + timeout);
}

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
