#include "support.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "frontends/library/decision.hpp"
#include "policy/rate.hpp"
#include "policy/resolver.hpp"
#include "store/redis/connection/redis_connection.hpp"

namespace penstock::test {

Rule rule_of(std::string_view rate, Algorithm algorithm) { return must(policy::parse_rate(rate, algorithm)); }

store::LimitRequest& add_limit(store::Transaction& transaction, std::string_view policy,
                               std::string_view subject, const Rule& rule, std::int64_t cost) {
  store::LimitRequest& limit =
      transaction.limits.add({.policy = policy, .name = "limit", .rule = rule, .cost = cost});
  limit.key.assign(policy, subject, store::Key::suffix_for("limit", rule));
  return limit;
}

store::Outcome run_now(store::Store& store, const store::Transaction& transaction) {
  store::Pending pending;
  pending.transaction() = transaction;
  EXPECT_TRUE(pending.submit_to(store));
  return pending.outcome();
}

TempFolder::TempFolder() : path_(std::filesystem::temp_directory_path() / ("penstock-" + random_hex(8))) {
  std::filesystem::create_directory(path_);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempFolder::write(std::string_view name, std::string_view bytes) const {
  std::ofstream(*this / name, std::ios::binary) << bytes;
  return *this / name;
}

RedisServer::RedisServer() {
  const char* const chosen = std::getenv("PENSTOCK_TEST_REDIS");
  const char* const program = chosen != nullptr ? chosen : "redis-server";
  const std::string settings =
      folder_.write("redis.conf", "port 0\nsave \"\"\ndir " + folder_ / "" + "\nunixsocket " +
                                      folder_ / "socket" + "\nlogfile " + folder_ / "log" + "\n");
  process_ = ::fork();
  if (process_ == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::execlp(program, program, settings.c_str(), nullptr);
    ::_exit(127);
  }
  while (ask({"PING"}) != "PONG") {
    if (::waitpid(process_, nullptr, WNOHANG) != 0) {
      throw std::runtime_error(std::string(program) + " did not start; run scripts/install-packages test");
    }
    std::this_thread::sleep_for(5ms);
  }
}

RedisServer::~RedisServer() {
  ::kill(process_, SIGKILL);
  ::waitpid(process_, nullptr, 0);
}

store::redis::Options RedisServer::options() const {
  return {.location = must(store::redis::Location::parse(url())), .timeout = 60s, .replay = true};
}

std::string RedisServer::ask(std::initializer_list<std::string_view> words) const {
  net::Loop loop;
  std::optional<std::string> answer;
  store::redis::RedisConnection connection(loop, nullptr,
                                           [&](const net::CloseReason& why) { answer = why.text; });
  connection.open(options().location.endpoints.front(), {}, 60s);
  connection.send(words, [&](const store::redis::Reply& reply) {
    std::string text(reply.text());
    for (std::size_t i = 0; i < reply.size(); ++i) {
      text += (i > 0 ? " " : "") + std::string(reply[i].text());
    }
    answer = text.empty() && reply.integer() ? std::to_string(reply.integer().value_or(0)) : text;
  });
  loop.run_until([&] { return answer.has_value(); });
  return answer.value_or("");
}

Rig::Rig(StoreKind kind, std::size_t max_log_entries) {
  store::Options options;
  options.memory = {.max_log_entries = max_log_entries, .linger = 24h * 365 * 250};
  if (kind == StoreKind::redis) {
    redis = std::make_unique<RedisServer>();
    options.redis.emplace(redis->options()).max_log_entries = max_log_entries;
  }
  engine_ = must(engine::Engine::open(options, std::make_shared<policy::PolicySet>()));
  worker_ = std::make_unique<engine::Worker>(*engine_, loop_);
  worker_->await_store(60s);
  stack_ = std::make_unique<store::Stack>(engine_->stores(), loop_, nullptr);
}

void Rig::run(store::Store& top, const std::vector<store::Pending*>& batch) {
  std::size_t waiting = batch.size();
  for (store::Pending* pending : batch) {
    pending->on_complete([&] { --waiting; });
    if (pending->submit_to(top)) {
      --waiting;
    }
  }
  loop_.run_until([&] { return waiting == 0; });
}

store::Outcome Rig::run(store::Store& top, const store::Transaction& transaction) {
  store::Pending pending;
  pending.transaction() = transaction;
  run(top, {&pending});
  return pending.outcome();
}

void Rig::decide(const std::vector<engine::Job*>& jobs) {
  std::size_t waiting = jobs.size();
  for (engine::Job* job : jobs) {
    job->on_done = [&] { --waiting; };
    if (worker_->run(*job)) {
      --waiting;
    }
  }
  loop_.run_until([&] { return waiting == 0; });
}

Decision Rig::check(const policy::PolicySet& policies, const Check& check, Micros after_new_year) {
  engine::Job job;
  policy::Resolver resolver;
  job.start();
  if (const std::optional<Error> error = job.resolve(resolver, policies, check)) {
    throw std::runtime_error(error->message);
  }
  job.transaction().time = new_year + after_new_year;
  decide({&job});
  return to_decision(job, policies.headers);
}

}  // namespace penstock::test
