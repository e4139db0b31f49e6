#include "support.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "engine/decision.hpp"
#include "policy/query.hpp"
#include "policy/rate.hpp"
#include "store/redis/link.hpp"

namespace penstock::test {

Rule rule_of(std::string_view rate, Algorithm algorithm) { return must(policy::parse_rate(rate, algorithm)); }

store::Charge& add_charge(store::Bill& bill, std::string_view policy, std::string_view subject,
                          const Rule& rule, std::int64_t cost) {
  const std::string key =
      std::string(policy) + ":{" + std::string(subject) + policy::key_suffix("limit", rule);
  bill.charges.push_back({.key_offset = static_cast<std::uint32_t>(bill.text.size()),
                          .key_size = static_cast<std::uint32_t>(key.size()),
                          .policy = policy,
                          .name = "limit",
                          .rule = rule,
                          .cost = cost});
  bill.text += key;
  return bill.charges.back();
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
  store::redis::Link link(loop, nullptr, [&](const std::string& why) { answer = why; });
  link.open(options().location.endpoints.front(), {}, 60s);
  link.send(words, [&](const store::redis::Reply& reply) {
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
}

void Rig::decide(const std::vector<engine::Job*>& jobs) {
  std::size_t waiting = jobs.size();
  for (engine::Job* job : jobs) {
    job->on_decided = [&] { --waiting; };
    if (job->bill.purpose == store::Purpose::charge ? worker_->decide(*job) : worker_->amend(*job)) {
      --waiting;
    }
  }
  loop_.run_until([&] { return waiting == 0; });
}

Decision Rig::check(const policy::PolicySet& policies, const Check& check, Micros after_new_year) {
  engine::Job job;
  if (const std::optional<Error> error = policy::Query().resolve(policies, check, job.bill)) {
    throw std::runtime_error(error->message);
  }
  job.bill.time = new_year + after_new_year;
  decide({&job});
  return to_decision(job, policies.headers);
}

}  // namespace penstock::test
