#include <atomic>
#include <set>
#include <thread>

#include "base/file.hpp"
#include "store/memory/entry.hpp"
#include "store/memory/snapshot.hpp"
#include "support.hpp"

namespace penstock::test {
namespace {

using store::FailureMode;
using store::memory::MemoryStore;
using store::memory::Snapshot;

class Memory : public testing::Test {
 protected:
  void open(std::size_t max_keys) {
    store = std::make_unique<MemoryStore>(
        store::memory::Options{.max_keys = max_keys, .clock = [this] { return now; }});
  }

  store::Outcome charge(std::string_view policy, const std::string& subject, std::int64_t cost = 1,
                        FailureMode mode = FailureMode::allow) {
    store::Transaction transaction;
    add_limit(transaction, policy, subject, rule, cost).on_store_error = mode;
    return run_now(*store, transaction);
  }

  std::int64_t used(std::string_view policy, const std::string& subject) {
    return load(rule, charge(policy, subject, algorithms::max_count).limits[0].before);
  }

  void flood(std::string_view policy, int subjects, FailureMode mode = FailureMode::allow) {
    for (int i = 0; i < subjects; ++i) {
      charge(policy, "flood" + std::to_string(i), 1, mode);
    }
  }

  Instant now = new_year;
  Rule rule = rule_of("100/h");
  std::unique_ptr<MemoryStore> store;
  TempFolder folder;
};

TEST_F(Memory, AFloodWashesOutNeitherAnOffenderNorAnotherPolicy) {
  for (const std::size_t max_keys : {100U, 40'000U}) {
    open(max_keys);
    charge("api", "offender", 90);
    for (int i = 0; i < 20; ++i) {
      charge("other", std::to_string(i));
    }
    flood("api", static_cast<int>(2 * max_keys));
    EXPECT_LE(store->size(), max_keys);
    EXPECT_GE(store->evictions(), max_keys);
    EXPECT_EQ(used("api", "offender"), 90);
    for (int i = 0; i < 20; ++i) {
      EXPECT_EQ(used("other", std::to_string(i)), 1);
    }
  }
}

TEST_F(Memory, ExpiredKeysGoBeforeLiveOnes) {
  open(50);
  flood("old", 40);
  now += 1h;
  flood("new", 50);
  EXPECT_EQ(store->evictions(), 0U);
}

TEST_F(Memory, ADenyPolicysKeysAreNeverDropped) {
  open(10);
  flood("login", 10, FailureMode::deny);
  EXPECT_EQ(charge("login", "new", 1, FailureMode::deny).failure, store::StoreFailure::unavailable);
  EXPECT_EQ(charge("api", "new").failure, store::StoreFailure::unavailable);
  EXPECT_TRUE(charge("login", "flood0", 1, FailureMode::deny).limits[0].charged);
  EXPECT_EQ(used("login", "flood9"), 1);
  now += 1h;
  EXPECT_TRUE(charge("login", "new", 1, FailureMode::deny).limits[0].charged);
}

TEST_F(Memory, APolicyWithinItsShareIsNeverEvictedForAnother) {
  open(1600);
  store->budget().set_shares(4);
  flood("small", 100);
  flood("login", 2000, FailureMode::deny);
  flood("api", 2000);
  EXPECT_EQ(store->budget().account(stable_hash("login")).pinned.get().keys, 1300);
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(used("small", "flood" + std::to_string(i)), 1);
  }
  EXPECT_TRUE(charge("api", "new").limits[0].charged);
}

TEST_F(Memory, ACheckWithoutRoomLosesOnlyTheLimitsThatLackIt) {
  open(10);
  charge("login", "known", 1, FailureMode::deny);
  flood("login", 9, FailureMode::deny);
  store::Transaction transaction;
  add_limit(transaction, "api", "new", rule);
  add_limit(transaction, "login", "known", rule).on_store_error = FailureMode::deny;
  const store::Outcome outcome = run_now(*store, transaction);
  EXPECT_EQ(outcome.failure, store::StoreFailure::unavailable);
  EXPECT_FALSE(outcome.limits[0].read);
  EXPECT_EQ(used("login", "known"), 2);
}

TEST_F(Memory, LogsStayWithinTheBytesAndStillHoldTheirLimits) {
  constexpr std::int64_t max_memory = 100'000;
  store = std::make_unique<MemoryStore>(
      store::memory::Options{.max_memory = max_memory, .clock = [this] { return now; }});
  rule = rule_of("3000/h", Algorithm::sliding_log);
  int admitted = 0;
  for (int i = 0; i < 40'000; ++i) {
    now += 1ms;
    admitted += charge("api", std::to_string(i % 10)).limits[0].charged ? 1 : 0;
    ASSERT_LE(store->budget().bytes(), max_memory);
  }
  EXPECT_EQ(admitted, 30'000);
  EXPECT_GT(store->merged_log_entries.count(), 0);
  now += 2h;
  for (int i = 0; i < 64; ++i) {
    store->sweep();
  }
  EXPECT_EQ(store->budget().bytes(), 0);
}

TEST_F(Memory, SweepsReturnExpiredKeysASliceAtATime) {
  open(1'000'000);
  flood("api", 5000);
  charge("api", "lasting", 100);
  now += 1min;
  store->sweep();
  EXPECT_THAT(store->size(), testing::AllOf(testing::Gt(4000U), testing::Lt(5001U)));
  for (int i = 0; i < 64; ++i) {
    store->sweep();
  }
  EXPECT_EQ(store->size(), 1U);
}

TEST_F(Memory, ThreadsTogetherPassExactlyTheLimit) {
  open(1'000'000);
  std::atomic<int> admitted = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] {
        store::Transaction transaction;
        add_limit(transaction, "p", i % 2 == 0 ? "a" : "b", rule_of("3000/h"));
        add_limit(transaction, "p", i % 2 == 0 ? "b" : "a", rule_of("3000/h"));
        for (int left = 2000; left > 0; --left) {
          admitted += run_now(*store, transaction).limits[0].charged ? 1 : 0;
        }
      });
    }
  }
  EXPECT_EQ(admitted, 3000);
}

TEST_F(Memory, ASnapshotKeepsEveryAlgorithmEvenPastASmallerCap) {
  const Snapshot snapshot = must(Snapshot::claim(folder / "state"));
  for (const Algorithm algorithm : {Algorithm::token_bucket, Algorithm::fixed_window, Algorithm::sliding_log,
                                    Algorithm::sliding_counter}) {
    rule = rule_of("100/h", algorithm);
    open(100'000);
    charge("api", "acme", 60, FailureMode::deny);
    now += 18min;
    charge("api", "acme", 30, FailureMode::deny);
    flood("other", 3000);
    ASSERT_FALSE(snapshot.save(*store));
    now += 45min;
    const std::int64_t before = used("api", "acme");
    const std::int64_t last_before = used("other", "flood2999");
    open(10);
    ASSERT_FALSE(snapshot.restore(*store));
    EXPECT_EQ(used("other", "flood2999"), last_before);
    flood("api2", 50);
    EXPECT_EQ(used("api", "acme"), before) << algorithms::definition(algorithm).name;
  }
}

// What a release has stored must open in every later one. The file holds one charge of 3.
TEST_F(Memory, AVersion1SnapshotOpens) {
  std::filesystem::copy_file(project_path("tests/unit/fixtures/snapshot-v1"), folder / "state");
  const std::string file = folder.write("policy.yaml", R"(
store: {snapshot: state}
policies:
  p:
    per: global
    limits:
      a: 10/366d
      b: {rate: 10/366d, algorithm: fixed_window}
      c: {rate: 10/366d, algorithm: sliding_log}
      d: {rate: 10/366d, algorithm: sliding_counter})");
  const Limiter limiter = must(Limiter::from_file(file, {.clock = [] { return Instant{1'798'187'300s}; }}));
  EXPECT_THAT(must(limiter.check({.policies = {"p"}})).limits,
              testing::AllOf(testing::SizeIs(4), testing::Each(testing::Field(&LimitStatus::remaining, 6))));
}

TEST_F(Memory, AWalkMissesNoKeyWhileOthersAreRemoved) {
  open(4000);
  for (int i = 0; i < 3000; ++i) {
    charge("api", std::to_string(i), i < 1500 ? 1 : 100);
  }
  now += 1min;
  std::set<std::uint64_t> keys;
  store->walk([&](const auto&, const auto& entry) { keys.insert(entry.key().low); },
              [&] {
                store->sweep();
                return true;
              });
  EXPECT_EQ(store->size(), 1500U);
  EXPECT_EQ(keys.size(), 1500U);
}

TEST_F(Memory, EveryDamagedSnapshotIsSetAsideWhole) {
  open(10);
  charge("api", "acme", 5);
  const Snapshot snapshot = must(Snapshot::claim(folder / "state"));
  ASSERT_FALSE(snapshot.save(*store));
  const std::string sound = must(read_file(folder / "state", 4096));
  for (std::size_t i = 0; i < 2 * sound.size(); ++i) {
    std::string damaged = sound.substr(0, i % 2 == 0 ? i / 2 : sound.size());
    if (i % 2 == 1) {
      damaged[i / 2] ^= 1;
    }
    const std::string path = folder.write("state", damaged);
    open(10);
    ASSERT_FALSE(snapshot.restore(*store));
    ASSERT_EQ(store->size(), 0U);
    ASSERT_EQ(must(read_file(path + ".damaged." + std::to_string(i + 1), 4096)), damaged);
  }
}

}  // namespace
}  // namespace penstock::test
