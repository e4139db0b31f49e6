#include <algorithm>
#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/signal_set.hpp>
#include <span>
#include <utility>

#include "net/loop_impl.hpp"

namespace penstock::net {
namespace {

constexpr int events_per_turn = 512;

void await_signal(asio::signal_set& signals, std::function<void()> handler) {
  signals.async_wait([&signals, handler = std::move(handler)](const ErrorCode& error, int /*signal*/) {
    if (!error) {
      await_signal(signals, handler);
      handler();
    }
  });
}

}  // namespace

Readiness::Readiness(asio::io_context& context)
    : set_(context, ::epoll_create1(EPOLL_CLOEXEC)), events_(events_per_turn) {
  await();
}

bool Readiness::watch(int socket, Watcher& watcher, bool for_writing) {
  const auto index = static_cast<std::size_t>(socket);
  watchers_.resize(std::max(watchers_.size(), index + 1));
  epoll_event wanted{.events = EPOLLIN | EPOLLRDHUP | EPOLLET | (for_writing ? EPOLLOUT : 0U),
                     .data = {.fd = socket}};
  if (::epoll_ctl(set_.native_handle(), watchers_[index] == nullptr ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, socket,
                  &wanted) != 0) {
    return false;
  }
  watchers_[index] = &watcher;
  return true;
}

void Readiness::forget(int socket) {
  if (const auto index = static_cast<std::size_t>(socket);
      index < watchers_.size() && watchers_[index] != nullptr) {
    watchers_[index] = nullptr;
    ::epoll_ctl(set_.native_handle(), EPOLL_CTL_DEL, socket, nullptr);
  }
}

void Readiness::await() {
  set_.async_wait(asio::posix::descriptor_base::wait_read, [this](const ErrorCode& error) {
    if (error) {
      return;
    }
    const int count = ::epoll_wait(set_.native_handle(), events_.data(), events_per_turn, 0);
    for (const epoll_event& event : std::span(events_).first(static_cast<std::size_t>(std::max(count, 0)))) {
      if (Watcher* const watcher = watchers_[static_cast<std::size_t>(event.data.fd)]) {
        watcher->on_ready(event.events);
      }
    }
    await();
  });
}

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

void Loop::on_signals(std::initializer_list<int> numbers, std::function<void()> handler) {
  const auto signals = std::make_shared<asio::signal_set>(impl_->context);
  for (const int number : numbers) {
    signals->add(number);
  }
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
  ErrorCode ignored;
  state_->timer.cancel(ignored);
}

}  // namespace penstock::net
