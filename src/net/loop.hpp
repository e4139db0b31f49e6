#pragma once

#include <functional>
#include <memory>

#include "base/time.hpp"

namespace penstock::net {

// One thread's event loop. Everything made on a loop belongs to the thread that runs it, and must be
// destroyed before the loop is.
class Loop {
 public:
  struct Impl;

  Loop();
  ~Loop();

  // Returns after stop().
  void run();

  // Runs until `done` holds, or `deadline` passes. Returns whether it holds.
  bool run_until(const std::function<bool()>& done, Deadline deadline = Deadline::max());

  // These two may be called from any thread.
  void stop();
  void post(std::function<void()> work);

  // Calls `handler` each time that one of these signals arrives.
  void on_signals(std::initializer_list<int> numbers, std::function<void()> handler);

  [[nodiscard]] Impl& impl() { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

// Calls one function later. Starting it again replaces the earlier start. The function may destroy it.
class Timer {
 public:
  Timer(Loop& loop, std::function<void()> action);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  void start(Deadline when);
  void start_in(Micros wait) { start(Monotonic::now() + wait); }

  // Starts the timer unless it is already due by then, which is cheap.
  void start_by(Deadline when);

  // Makes the timer due once the events that are ready now have been handled.
  void soon();

  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace penstock::net
