#pragma once

#include <sys/epoll.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <vector>

namespace penstock::net {

// Tells streams when their sockets become ready. Asio would repeat each read just to get EAGAIN, a third of a
// request's system calls. This class reports hang-ups, so a short read is enough. Asio waits on the whole set
// as one descriptor.
class Readiness {
 public:
  class Watcher {
   public:
    // Called on each change, and sometimes without one. It may stop any watching.
    virtual void on_ready(std::uint32_t events) = 0;

   protected:
    ~Watcher() = default;
  };

  explicit Readiness(boost::asio::io_context& context);

  // Starts, or changes whether room to write is of interest. Returns false, with errno set, if it cannot.
  bool watch(int socket, Watcher& watcher, bool for_room);

  // Call before closing the socket.
  void forget(int socket);

 private:
  void await();

  boost::asio::posix::basic_stream_descriptor<boost::asio::io_context::executor_type> set_;
  std::vector<Watcher*> watchers_;  // By socket.
  std::vector<epoll_event> events_;
};

}  // namespace penstock::net
