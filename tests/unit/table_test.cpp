#include "store/memory/table.hpp"

#include <map>
#include <random>

#include "base/sketch.hpp"
#include "support.hpp"

namespace penstock::test {
namespace {

using store::memory::Entry;
using store::memory::Table;

// The farthest that any entry lies from its home.
std::size_t longest_probe(const Table& table) {
  std::size_t longest = 0;
  for (std::size_t position = 0; position < table.slots().size(); ++position) {
    if (const Entry& entry = table.slots()[position]; !entry.is_empty()) {
      longest = std::max(longest, position - store::memory::home_of(entry.key().low, table.homes()));
    }
  }
  return longest;
}

void put(Table& table, const Hash128& key, Instant expires_at) {
  table.change(table.insert(key), [&](Entry& entry) { entry.set_expiry(expires_at, 1); });
}

TEST(Table, AgreesWithAMapThroughGrowthExpiryAndShrinking) {
  std::mt19937_64 chance(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  Table table;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Instant> model;
  Instant now = new_year;
  for (int step = 0; step < 60'000; ++step, now += 1ms) {
    // Some keys share their low half, and some crowd at the very end.
    const std::uint64_t spread = chance() % 4000 * (UINT64_MAX / 4000);
    const Hash128 key{step % 50 == 0 ? UINT64_MAX - chance() % 40 : spread, chance() % 3};
    const auto known = model.find({key.low, key.high});
    const Entry* const found = table.find(key);
    ASSERT_TRUE(found != nullptr ? known != model.end() && found->expires_at() == known->second
                                 : known == model.end() || known->second <= now)
        << step;
    if (found != nullptr && step % 3 == 0) {
      ASSERT_TRUE(table.erase(key));
      model.erase(known);
    } else if (found == nullptr && step % 20'000 < 12'000) {
      put(table, key, model[{key.low, key.high}] = now + 1ms * (chance() % 6000));
    }
    table.expire(now, 4);
  }
  table.expire(now + 1h, SIZE_MAX / 8);
  EXPECT_EQ(std::pair(table.size(), table.homes()), std::pair(0UL, 0UL));
}

TEST(Table, StaysEvenUnderAFloodOfEquals) {
  std::mt19937_64 chance(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  Table table;
  for (int step = 0; step < 40'000; ++step) {
    if (table.size() == 4000) {
      ASSERT_GT(table.evict(new_year + 1h, {}, 32), 0);
    }
    put(table, {chance(), chance()}, new_year);
  }
  EXPECT_LT(longest_probe(table), 80);
}

TEST(Table, KeysThatComeInOrderDoNotCrowdOnceAnnounced) {
  constexpr std::uint64_t count = 5000;
  Table table;
  for (std::uint64_t i = 0; i < count; ++i) {
    table.expect_one();
  }
  for (std::uint64_t i = 0; i < count; ++i) {
    put(table, {i * (UINT64_MAX / count), 0}, new_year);
    ASSERT_TRUE(i % 500 != 0 || longest_probe(table) == 0);
  }
}

TEST(TopKSketch, KeepsTheFrequentThroughAFloodOfOthers) {
  TopKSketch sketch(64);
  for (int i = 0; i < 20'000; ++i) {
    sketch.add(i % 10 == 0 ? "often" : std::to_string(i), new_year + 1s * i);
  }
  const TopKSketch::Item top = sketch.top(1).at(0);
  EXPECT_EQ(std::tuple(top.key, top.count, top.first), std::tuple("often", 2000, new_year));
  EXPECT_LE(sketch.size(), 64);
  EXPECT_FALSE(sketch.is_exact());
}

}  // namespace
}  // namespace penstock::test
