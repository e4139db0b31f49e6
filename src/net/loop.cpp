#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>
#include <utility>

#include "net/loop_impl.hpp"

namespace penstock::net {
namespace {

void await_signal(asio::signal_set& signals, std::function<void()> handler) {
  signals.async_wait([&signals, handler = std::move(handler)](const ErrorCode& error, int /*signal*/) {
    if (!error) {
      await_signal(signals, handler);
      handler();
    }
  });
}

}  // namespace

Loop::Loop() : impl_(std::make_unique<Impl>()) {}
Loop::~Loop() = default;

void Loop::run() { impl_->context.run(); }

bool Loop::run_until(const std::function<bool()>& done, Deadline deadline) {
  while (!done()) {
    if (impl_->context.run_one_until(deadline) == 0) {
      return false;
    }
  }
  return true;
}

void Loop::stop() { impl_->context.stop(); }

void Loop::post(std::function<void()> work) { asio::post(impl_->context, std::move(work)); }

void Loop::on_termination(std::function<void()> handler) {
  const auto signals = std::make_shared<asio::signal_set>(impl_->context, SIGTERM, SIGINT);
  impl_->signals.push_back(signals);
  await_signal(*signals, std::move(handler));
}

void Loop::on_hangup(std::function<void()> handler) {
  const auto signals = std::make_shared<asio::signal_set>(impl_->context, SIGHUP);
  impl_->signals.push_back(signals);
  await_signal(*signals, std::move(handler));
}

struct Timer::State {
  asio::basic_waitable_timer<Monotonic, asio::wait_traits<Monotonic>, Executor> timer;
  std::function<void()> action;
  std::uint64_t generation = 0;  // A handler from an earlier generation does nothing.
  Deadline due = Deadline::max();

  void fire(std::uint64_t started_in) {
    if (generation == started_in) {
      due = Deadline::max();
      action();
    }
  }
};

Timer::Timer(Loop& loop, std::function<void()> action)
    : state_(std::make_shared<State>(
          State{.timer = decltype(State::timer)(loop.impl().context), .action = std::move(action)})) {}

Timer::~Timer() { cancel(); }

void Timer::start(Deadline when) {
  state_->due = when;
  state_->timer.expires_at(when);
  state_->timer.async_wait([state = state_, generation = ++state_->generation](const ErrorCode& /*error*/) {
    state->fire(generation);
  });
}

void Timer::start_by(Deadline when) {
  if (when < state_->due) {
    start(when);
  }
}

void Timer::soon() {
  if (std::exchange(state_->due, Deadline::min()) != Deadline::min()) {
    asio::post(state_->timer.get_executor(),
               [state = state_, generation = ++state_->generation] { state->fire(generation); });
  }
}

void Timer::cancel() {
  ++state_->generation;
  state_->due = Deadline::max();
  ErrorCode never;
  state_->timer.cancel(never);
}

}  // namespace penstock::net
