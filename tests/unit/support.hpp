#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "engine/worker.hpp"
#include "penstock/limiter.hpp"
#include "project_folder.hpp"

namespace penstock::test {

using namespace std::chrono_literals;
using algorithms::Rule;
using testing::HasSubstr;

// A Thursday, and the start of every window that divides a day.
inline constexpr Instant new_year = std::chrono::sys_days{std::chrono::year{2026} / 1 / 1};

// The value, or an exception with the error's message.
template <typename T>
T must(Result<T> result) {
  if (!result) {
    throw std::runtime_error(result.error().message);
  }
  return *std::move(result);
}

Rule rule_of(std::string_view rate, Algorithm algorithm = Algorithm::token_bucket);

// Adds a limit on the key `<policy>:{<subject>}:...`. `policy` must be a literal.
store::LimitRequest& add_limit(store::Transaction& transaction, std::string_view policy,
                               std::string_view subject, const Rule& rule, std::int64_t cost = 1);

// Submits to a store that answers at once, as the memory store does.
store::Outcome run_now(store::Store& store, const store::Transaction& transaction);

// A store that is a function.
class FakeStore final : public store::Store {
 public:
  explicit FakeStore(std::function<void(store::Completion)> on_submit) : on_submit_(std::move(on_submit)) {}
  void submit(store::Completion completion) override { on_submit_(std::move(completion)); }

 private:
  std::function<void(store::Completion)> on_submit_;
};

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  [[nodiscard]] std::string operator/(std::string_view name) const { return path_ / name; }
  [[nodiscard]] std::string write(std::string_view name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

// A real server on a Unix socket. PENSTOCK_TEST_REDIS names another program than redis-server.
class RedisServer {
 public:
  RedisServer();
  RedisServer(const RedisServer&) = delete;
  RedisServer& operator=(const RedisServer&) = delete;
  ~RedisServer();

  [[nodiscard]] std::string url() const { return "unix://" + folder_ / "socket"; }
  [[nodiscard]] store::redis::Options options() const;

  // The reply's text or number, or its items joined by spaces.
  [[nodiscard]] std::string ask(std::initializer_list<std::string_view> words) const;

 private:
  TempFolder folder_;
  int process_ = 0;
};

enum class StoreKind : std::uint8_t { memory, redis };

// An engine on either store, on a clock that the test moves.
class Rig {
 public:
  explicit Rig(StoreKind kind, std::size_t max_log_entries = algorithms::default_max_log_entries);

  // Submits them together, so that on Redis they share calls.
  void decide(const std::vector<engine::Job*>& jobs);

  Decision check(const policy::PolicySet& policies, const Check& check, Micros after_new_year = {});

  // The same store, below the engine.
  [[nodiscard]] store::Store& store() const { return stack_->top(); }

  // Submits them together to `top`, which must lead to this rig's store, and waits for every answer.
  void run(store::Store& top, const std::vector<store::Pending*>& batch);
  store::Outcome run(store::Store& top, const store::Transaction& transaction);

  std::unique_ptr<RedisServer> redis;

 private:
  std::unique_ptr<engine::Engine> engine_;
  net::Loop loop_;
  std::unique_ptr<engine::Worker> worker_;
  std::unique_ptr<store::Stack> stack_;
};

class OnBothStores : public testing::TestWithParam<StoreKind> {
 public:
  static auto kinds() { return testing::Values(StoreKind::memory, StoreKind::redis); }
  static std::string name(const testing::TestParamInfo<StoreKind>& kind) {
    return kind.param == StoreKind::memory ? "memory" : "redis";
  }
};

}  // namespace penstock::test
