#pragma once

#include <optional>
#include <string>

#include "store/memory/memory_store.hpp"
#include "store/redis/options.hpp"

namespace penstock::store {

struct Options {
  std::optional<redis::Options> redis;  // Empty: the memory store.
  memory::Options memory;               // With Redis, for the limits that fall back to this process.
  std::int64_t instances = 1;           // How many processes share a limit that is counted locally.
  std::string snapshot;                 // The memory store's file, if it has one.
  Micros snapshot_interval = std::chrono::seconds{30};
};

}  // namespace penstock::store
