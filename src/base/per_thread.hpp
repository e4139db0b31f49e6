#pragma once

namespace penstock {

// This thread's own `T`. Unlike a plain thread_local it also serves the destructors of statics and of other
// thread_locals, which may run after its own: they get a new one, which is never freed.
template <typename T>
T& per_thread() {
  thread_local T* own = nullptr;
  thread_local bool ended = false;
  struct Owner {
    ~Owner() {
      delete own;
      own = nullptr;
      ended = true;
    }
  };
  if (own == nullptr) [[unlikely]] {
    own = new T();
    if (!ended) {
      thread_local const Owner owner;
    }
  }
  return *own;
}

}  // namespace penstock
