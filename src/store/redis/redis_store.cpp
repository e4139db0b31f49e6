#include "store/redis/redis_store.hpp"

#include <fmt/core.h>

#include "store/redis/feed.hpp"
#include "store/redis/router.hpp"

namespace penstock::store::redis {
namespace {

// Walks one server's keys, and removes those that match. Returns why it could not.
std::optional<std::string> remove_matching(net::Loop& loop, const Context& context,
                                           const net::Endpoint& server) {
  std::optional<std::string> failure;
  Link link(loop, context.tls.get(), [&](const std::string& why) { failure = why; });
  const Location& location = context.options.location;
  const Link::OnReply check = [&](const Reply& reply) {
    if (reply.is_error()) {
      failure = explain(reply.text());
    }
  };
  link.open(server, location.credentials, context.options.timeout);
  if (location.database != 0) {
    link.send({"SELECT", std::to_string(location.database)}, check);
  }
  std::string cursor = "0";
  do {
    link.send({"SCAN", cursor, "MATCH", context.options.prefix + ":*", "COUNT", "1000"},
              [&](const Reply& reply) {
                check(reply);
                cursor = reply[0].text();
                // One by one, since a cluster refuses a command that spans slots.
                for (std::size_t i = 0; i < reply[1].size(); ++i) {
                  link.send({"UNLINK", reply[1][i].text()}, check);
                }
              });
    if (!loop.run_until([&] { return failure || link.silent_since() == Deadline::max(); },
                        Monotonic::now() + context.options.timeout)) {
      failure = "no reply";
    }
  } while (!failure && cursor != "0");
  return failure;
}

}  // namespace

RedisStore::RedisStore(net::Loop& loop, Context& context, Tallies* tallies)
    : loop_(loop),
      context_(context),
      local_{.refusals = Refusals(context.versions), .tallies = tallies},
      router_(context.options.location.topology == Topology::cluster
                  ? make_cluster_router(loop, context, local_)
                  : make_single_router(loop, context, local_)) {}

RedisStore::~RedisStore() = default;

bool RedisStore::submit(Bill& bill) {
  const Deadline now = Monotonic::now();
  if (local_.refusals.answer(bill, now)) {
    if (local_.tallies != nullptr) {
      local_.tallies->remembered_refusals.add();
    }
    return true;
  }
  return !router_->send(bill,
                        std::min(now + context_.options.timeout, bill.answer_by.value_or(Deadline::max())));
}

void RedisStore::follow(Replica replica) {
  feed_ = std::make_unique<Feed>(loop_, context_, *router_, std::move(replica));
}

void RedisStore::write(std::vector<Change> changes,
                       std::function<void(const std::optional<Error>&)> on_written) {
  feed_->write(std::move(changes), std::move(on_written));
}

void RedisStore::await_connection(Micros patience) {
  loop_.run_until([this] { return router_->settled() && (!feed_ || feed_->has_tried()); },
                  Monotonic::now() + patience);
}

std::optional<Error> RedisStore::remove_all_keys() {
  std::vector<net::Endpoint> servers;
  for (const Node* node : router_->masters()) {
    if (const std::optional<net::Endpoint>& address = node->session().address()) {
      servers.push_back(*address);
    }
  }
  for (const net::Endpoint& server : servers) {
    if (const std::optional<std::string> failure = remove_matching(loop_, context_, server)) {
      return Error{"store_unavailable", fmt::format("cannot remove the keys {}:* from Redis at {}: {}",
                                                    context_.options.prefix, server.to_string(), *failure)};
    }
  }
  return std::nullopt;
}

}  // namespace penstock::store::redis
