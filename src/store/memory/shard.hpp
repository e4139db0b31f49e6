#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <mutex>

#include "store/memory/table.hpp"

namespace penstock::store::memory {

// The keys whose hashes fall in one range: a fair sample of the whole store.
struct alignas(64) Shard {
  std::mutex mutex;
  std::uint64_t last_policy = 0;  // Beside the mutex, so that a run of one policy costs no look-up.
  Table* last_table = nullptr;
  boost::unordered_flat_map<std::uint64_t, std::unique_ptr<Table>> tables;  // By stable_hash(policy).

  Table& table(std::uint64_t policy) {
    if (last_table == nullptr || last_policy != policy) {
      std::unique_ptr<Table>& found = tables[policy];
      if (!found) {
        found = std::make_unique<Table>();
      }
      last_policy = policy;
      last_table = found.get();
    }
    return *last_table;
  }
};

}  // namespace penstock::store::memory
