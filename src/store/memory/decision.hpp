#pragma once

#include <boost/container/static_vector.hpp>

#include "store/memory/memory_store.hpp"
#include "store/memory/shard.hpp"

namespace penstock::store::memory {

// One bill's way through the store.
class MemoryStore::Decision {
 public:
  template <typename T>
  using PerCharge = boost::container::static_vector<T, max_charges>;

  Decision(MemoryStore& store, Bill& bill);

  void run();

 private:
  struct Place {
    Table* table;  // Null only where an amendment finds none.
    Entry* entry;
  };

  // Each returns false, having changed nothing, if new keys need more room.
  bool attempt();
  bool charge(Instant now);
  bool settle(Instant now);
  bool find_places();

  void write(std::size_t index, const algorithms::State& next, std::int64_t cost);
  void settle_one(std::size_t index, const algorithms::MarkState& record);
  void credit_one(std::size_t index, Instant now);
  void remove_entry(std::size_t index);

  // Gives up on what the enforced limits can do without. Returns whether there was any.
  bool drop_extras();

  MemoryStore& store_;
  Bill& bill_;
  PerCharge<Hash128> keys_;
  PerCharge<Shard*> shards_;
  PerCharge<Place> found_;
  PerCharge<std::size_t> to_write_;
  PerCharge<std::uint64_t> pinned_wanting_room_;
  bool pinned_full_ = false;
  std::size_t places_ = 0;  // Counted against the cap, and held by no entry.
};

}  // namespace penstock::store::memory
