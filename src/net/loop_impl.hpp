#pragma once

// Asio is slow to compile, so only this directory's sources include it.
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <memory>
#include <vector>

#include "net/loop.hpp"
#include "net/readiness.hpp"

namespace penstock::net {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;
using ErrorCode = boost::system::error_code;

// Returns whether it reported an error. The descriptor is gone either way.
template <typename Socket>
bool close_quietly(Socket& socket) {
  ErrorCode error;
  return socket.close(error).failed();
}

struct Loop::Impl {
  // Sockets stay on one thread, so they need no locks; the queue of posted work keeps its own.
  asio::io_context context{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE_IO};
  asio::executor_work_guard<Executor> work{context.get_executor()};
  Readiness readiness{context};
  std::vector<std::shared_ptr<void>> signals;
};

}  // namespace penstock::net
