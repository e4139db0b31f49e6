#include "store/redis/inspection.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "store/redis/connection/blocking_client.hpp"

namespace penstock::store::redis {
namespace {

// Redis checks the ACL before it looks at a key or a value, so any other error shows that a command is
// granted. The scratch key is a string by the time of the other writes, which therefore change nothing.
constexpr std::array<std::string_view, 26> trials{
    "time",           "mget KEY",     "exists KEY",     "llen KEY",
    "lrange KEY 0 0", "lindex KEY 0", "zrange KEY 0 0", "zrangebyscore KEY 0 0",
    "zcount KEY 0 0", "zscore KEY a", "hget KEY a",     "hmget KEY a",
    "setex KEY 10 a", "rpush KEY a",  "lset KEY 0 a",   "ltrim KEY 0 0",
    "expire KEY 10",  "zadd KEY 0 a", "zrem KEY a",     "zremrangebyscore KEY 0 0",
    "hset KEY a a",   "hdel KEY a",   "asking",         "scan 0 COUNT 1",
    "del KEY",        "unlink KEY"};

void try_commands(BlockingClient& client, const std::string& key, Inspection& found) {
  for (std::string_view trial : trials) {
    std::vector<std::string_view> words;
    while (!trial.empty()) {
      const std::string_view word = take_until(trial, ' ');
      words.push_back(word == "KEY" ? key : word);
    }
    // Without the string, these three would create a key that never expires.
    if (found.missing_grants.contains("+setex") &&
        (words[0] == "rpush" || words[0] == "zadd" || words[0] == "hset")) {
      continue;
    }
    client.ask(words, [&](const Reply& reply) {
      if (reply.text().starts_with("NOPERM") && reply.text().find("to access") != std::string_view::npos) {
        found.refuses_keys = true;
      } else if (reply.text().starts_with("NOPERM")) {
        found.missing_grants.insert("+" + std::string(words[0]));
      }
    });
  }
}

Micros measure_round_trip(BlockingClient& client, const std::string& key) {
  std::array<Micros, 9> samples{};
  for (Micros& sample : samples) {
    const Deadline sent = Monotonic::now();
    client.ask({"EXISTS", key}, [](const Reply& /*reply*/) {});
    sample = std::chrono::ceil<Micros>(Monotonic::now() - sent);
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace

Result<Inspection> inspect(net::Loop& loop, Context& context, const net::Endpoint& server) {
  BlockingClient client(loop, context, server);
  Inspection found;
  client.ask({"INFO"}, [&](const Reply& reply) {
    for (const std::string name : {"redis", "valkey", "dragonfly"}) {
      if (const std::string_view version = info_field(reply.text(), name + "_version"); !version.empty()) {
        found.version = name + " " + printable(version);
      }
    }
    found.eviction_policy = printable(info_field(reply.text(), "maxmemory_policy"));
    found.has_max_memory = info_field(reply.text(), "maxmemory") != "0";
  });
  client.ask({"CLUSTER", "SLOTS"}, [&](const Reply& reply) {
    std::set<std::pair<std::string_view, std::optional<std::int64_t>>> masters;
    for (std::size_t i = 0; i < reply.size(); ++i) {
      masters.emplace(reply[i][2][0].text(), reply[i][2][1].integer());
    }
    found.cluster_masters = masters.size();
  });
  client.ask({"EXISTS", fmt::format("{}:{{overrides}}:values:v1", context.options.prefix)},
             [&](const Reply& reply) { found.has_overrides = reply.integer() == 1; });
  const std::string key = fmt::format("{}:@doctor:{{{}}}", context.options.prefix, random_hex(8));
  found.round_trip = measure_round_trip(client, key);
  try_commands(client, key, found);
  if (client.failure) {
    return make_error("store_unavailable", "Redis at {}: {}", server.to_string(), *client.failure);
  }
  return found;
}

}  // namespace penstock::store::redis
