#include "net/readiness.hpp"

#include <algorithm>
#include <span>

namespace penstock::net {
namespace {

constexpr int events_per_turn = 512;

}  // namespace

Readiness::Readiness(boost::asio::io_context& context)
    : set_(context, ::epoll_create1(EPOLL_CLOEXEC)), events_(events_per_turn) {
  await();
}

bool Readiness::watch(int socket, Watcher& watcher, bool for_room) {
  const auto index = static_cast<std::size_t>(socket);
  watchers_.resize(std::max(watchers_.size(), index + 1));
  epoll_event wanted{.events = EPOLLIN | EPOLLRDHUP | EPOLLET | (for_room ? EPOLLOUT : 0U),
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
  set_.async_wait(boost::asio::posix::descriptor_base::wait_read,
                  [this](const boost::system::error_code& error) {
                    if (error) {
                      return;
                    }
                    const int count = ::epoll_wait(set_.native_handle(), events_.data(), events_per_turn, 0);
                    for (const epoll_event& event :
                         std::span(events_).first(static_cast<std::size_t>(std::max(count, 0)))) {
                      if (Watcher* const watcher = watchers_[static_cast<std::size_t>(event.data.fd)]) {
                        watcher->on_ready(event.events);
                      }
                    }
                    await();
                  });
}

}  // namespace penstock::net
