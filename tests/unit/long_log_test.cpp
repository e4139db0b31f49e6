// Refunds anywhere in a sliding log that is too long for Redis to rewrite in one call.

#include <deque>
#include <numeric>
#include <random>

#include "support.hpp"

namespace penstock::test {
namespace {

using LongLog = OnBothStores;
INSTANTIATE_TEST_SUITE_P(Stores, LongLog, OnBothStores::kinds(), OnBothStores::name);

TEST_P(LongLog, EverySettleComesOffItsOwnEntry) {
  constexpr std::size_t holds = 1500;
  constexpr std::int64_t estimate = 10;
  Rig rig(GetParam());
  const Rule rule = rule_of("1000000/h", Algorithm::sliding_log);
  std::deque<store::Pending> pendings(holds);
  for (std::size_t i = 0; i < holds; ++i) {
    store::Transaction& transaction = pendings[i].transaction();
    add_limit(transaction, "p", "s", rule, estimate);
    transaction.hold = {.id = store::HoldId(std::to_string(i)), .length = 1h};
    transaction.time = new_year + static_cast<std::int64_t>(i) * 1ms;
    rig.run(rig.store(), {&pendings[i]});
  }

  // Some settles go alone and some together, so that refunds meet on their way.
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<std::int64_t> costs(holds, estimate);
  for (const std::size_t together : {1U, 1U, 1U, 1U, 5U, 20U, 150U}) {
    std::vector<store::Pending*> batch;
    while (batch.size() < together) {
      const std::size_t i = random() % (random() % 2 == 0 ? holds : holds / 3);
      store::Transaction& transaction = pendings[i].transaction();
      if (transaction.is<store::Charge>()) {
        transaction.operation = store::Settle{};
        transaction.time = new_year + 1min;
        transaction.limits[0].true_cost = costs[i] = static_cast<std::int64_t>(random() % estimate);
        batch.push_back(&pendings[i]);
      }
    }
    rig.run(rig.store(), batch);
  }

  // The use falls by each entry's own cost as that entry leaves the window.
  std::int64_t expected = std::accumulate(costs.begin(), costs.end(), std::int64_t{0});
  store::Transaction look;
  add_limit(look, "p", "s", rule);
  look.charge().dry_run = true;
  for (std::size_t i = 0; i < holds; ++i) {
    look.time = new_year + 1h + static_cast<std::int64_t>(i) * 1ms - 1us;
    ASSERT_EQ(load(rule, rig.run(rig.store(), look).limits[0].before), expected) << "before entry " << i;
    expected -= costs[i];
  }
}

}  // namespace
}  // namespace penstock::test
