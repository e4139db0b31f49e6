#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace penstock {

// One thread writes and any may read, so no locked instruction is needed.
class Counter {
 public:
  void add(std::int64_t amount = 1) { value_.store(get() + amount, std::memory_order_relaxed); }
  [[nodiscard]] std::int64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::int64_t> value_ = 0;
};

// Counts each value under the first bound that it does not exceed. One thread writes.
template <const auto& bounds>
struct Histogram {
  void add(std::int64_t value) {
    const auto* const bound = std::ranges::find_if(bounds, [&](std::int64_t most) { return value <= most; });
    counts[static_cast<std::size_t>(bound - bounds.begin())].add();
    sum.add(value);
  }

  std::array<Counter, bounds.size() + 1> counts;
  Counter sum;
};

}  // namespace penstock
