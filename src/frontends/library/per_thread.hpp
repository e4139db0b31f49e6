#pragma once

#include <cxxabi.h>

#include <utility>

namespace penstock {

// This thread's own `T`. Unlike a plain thread_local it also serves the destructors of statics and of other
// thread_locals, which may run after its own: they get a new one.
template <typename T>
T& per_thread() {
  thread_local T* own = nullptr;
  if (own == nullptr) [[unlikely]] {
    static char module = 0;  // Its address keeps a shared object loaded until the thread has ended.
    own = new T();
    abi::__cxa_thread_atexit([](void* /*nothing*/) { delete std::exchange(own, nullptr); }, nullptr, &module);
  }
  return *own;
}

}  // namespace penstock
