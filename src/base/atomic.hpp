#pragma once

#include <atomic>

namespace penstock {

// Sets `value` to `least`, unless it is higher already. C++26 calls this fetch_max.
template <typename T>
void raise_to(std::atomic<T>& value, T least) {
  T seen = value.load(std::memory_order_relaxed);
  while (seen < least && !value.compare_exchange_weak(seen, least, std::memory_order_relaxed)) {
  }
}

}  // namespace penstock
