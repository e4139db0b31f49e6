#pragma once

#include "base/counter.hpp"

namespace penstock::store::redis {

inline constexpr std::array<std::int64_t, 9> batch_bounds{1, 2, 4, 8, 16, 32, 64, 128, 256};

// What one thread's Redis store has done.
struct RedisMetrics {
  Histogram<batch_bounds> batch_sizes;  // Checks in a call.
  Counter remembered_refusals;
};

}  // namespace penstock::store::redis
