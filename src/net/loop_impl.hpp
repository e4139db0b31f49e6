#pragma once

#include <sys/epoll.h>

// Asio is slow to compile, so only this directory's sources include it.
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <vector>

#include "net/loop.hpp"

namespace penstock::net {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;
using ErrorCode = boost::system::error_code;

// Returns whether closing reported an error. The descriptor is gone either way.
template <typename Socket>
bool close_quietly(Socket& socket) {
  ErrorCode error;
  return socket.close(error).failed();
}

// Tells streams when their sockets become ready. Asio would repeat each read just to get EAGAIN, a third of a
// request's system calls. This class reports hang-ups, so a short read is enough. Asio waits on the whole set
// as one descriptor.
class Readiness {
 public:
  class Watcher {
   public:
    // Called on each change, and sometimes without one. It may call forget() for any socket.
    virtual void on_ready(std::uint32_t events) = 0;

   protected:
    ~Watcher() = default;
  };

  explicit Readiness(asio::io_context& context);

  // Starts watching, or changes whether writability is reported. Returns false, with errno set, if it cannot.
  bool watch(int socket, Watcher& watcher, bool for_writing);

  // Call before closing the socket.
  void forget(int socket);

 private:
  void await();

  asio::posix::basic_stream_descriptor<Executor> set_;
  std::vector<Watcher*> watchers_;  // Indexed by descriptor.
  std::vector<epoll_event> events_;
};

struct Loop::Impl {
  // Sockets stay on one thread, so they need no locks; the queue of posted work keeps its own.
  asio::io_context context{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE_IO};
  asio::executor_work_guard<Executor> work{context.get_executor()};
  Readiness readiness{context};
  std::vector<std::shared_ptr<void>> signals;
};

}  // namespace penstock::net
