#include "net/listener.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "net/loop_impl.hpp"

namespace penstock::net {
namespace {

using Protocol = asio::generic::stream_protocol;

constexpr int accepts_per_turn = 256;
constexpr Micros pause_without_descriptors = std::chrono::milliseconds{100};

void remove_if_stale(const asio::local::stream_protocol::endpoint& socket) {
  struct stat status{};
  if (::lstat(socket.path().c_str(), &status) != 0 || !S_ISSOCK(status.st_mode)) {
    return;
  }
  const Descriptor probe(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (probe && ::connect(probe.get(), socket.data(), static_cast<socklen_t>(socket.size())) != 0 &&
      errno == ECONNREFUSED) {
    ::unlink(socket.path().c_str());
  }
}

IpAddress to_ip(const asio::ip::address& address) {
  return IpAddress(
      (address.is_v4() ? asio::ip::make_address_v6(asio::ip::v4_mapped, address.to_v4()) : address.to_v6())
          .to_bytes());
}

}  // namespace

class Listener::Impl : public std::enable_shared_from_this<Impl> {
 public:
  Impl(Loop& loop, Endpoint wanted)
      : address(std::move(wanted)), acceptor_(loop.impl().context), pause_(loop, [this] { await(); }) {}

  // Throws Asio's errors.
  void bind() {
    Protocol::endpoint local;
    if (address.is_unix()) {
      const asio::local::stream_protocol::endpoint path(address.path);
      remove_if_stale(path);
      local = path;
    } else {
      using Resolver = asio::ip::basic_resolver<asio::ip::tcp, Executor>;
      const std::string host = address.host == "localhost" ? "127.0.0.1" : address.host;
      local = Resolver(acceptor_.get_executor())
                  .resolve(host, std::to_string(address.port), Resolver::numeric_service)
                  .begin()
                  ->endpoint();
    }
    acceptor_.open(local.protocol());
    acceptor_.set_option(asio::socket_base::reuse_address(true));
    acceptor_.bind(local);
    acceptor_.listen(asio::socket_base::max_listen_connections);
    acceptor_.non_blocking(true);
    if (address.is_unix()) {
      ::chmod(address.path.c_str(), 0666);  // As open as loopback; its directory can narrow that.
      return;
    }
    asio::ip::tcp::endpoint bound;
    auto size = static_cast<socklen_t>(bound.capacity());
    ::getsockname(acceptor_.native_handle(), bound.data(), &size);
    address.port = bound.port();
  }

  void await() {
    acceptor_.async_wait(asio::socket_base::wait_read, [self = shared_from_this()](const ErrorCode& error) {
      if (error || !self->acceptor_.is_open()) {
        return;
      }
      if (self->accept(accepts_per_turn)) {
        self->await();
      } else {
        self->pause_.start_in(pause_without_descriptors);
      }
    });
  }

  // Returns false if the process has run out of descriptors or memory.
  bool accept(int max_count) {
    for (int i = 0; i < max_count; ++i) {
      asio::ip::tcp::endpoint peer;
      auto size = static_cast<socklen_t>(peer.capacity());
      Descriptor socket(
          ::accept4(acceptor_.native_handle(), peer.data(), &size, SOCK_CLOEXEC | SOCK_NONBLOCK));
      const int error = errno;
      if (socket) {
        on_accept(std::move(socket), address.is_unix() ? std::nullopt : std::optional{to_ip(peer.address())});
      } else if (error == EAGAIN) {
        out_of_resources_ = false;
        break;
      } else if (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM) {
        if (!std::exchange(out_of_resources_, true)) {
          log::warn(fmt::format("cannot accept on {}: {}; raise the limit on open files", address.to_string(),
                                describe_errno(error)));
        }
        return false;
      }
    }
    return true;
  }

  void close() {
    pause_.cancel();
    if (address.is_unix()) {
      ::unlink(address.path.c_str());
    }
    close_quietly(acceptor_);
  }

  Endpoint address;
  OnAccept on_accept;

 private:
  asio::basic_socket_acceptor<Protocol, Executor> acceptor_;
  Timer pause_;
  bool out_of_resources_ = false;
};

Result<std::unique_ptr<Listener>> Listener::open(Loop& loop, const Endpoint& address) {
  auto impl = std::make_shared<Impl>(loop, address);
  try {
    impl->bind();
  } catch (const boost::system::system_error& error) {
    return make_error("cannot_listen", "cannot listen on {}: {}; free that address, or choose another",
                      address.to_string(), error.code().message());
  }
  return std::unique_ptr<Listener>(new Listener(std::move(impl)));
}

Listener::~Listener() { impl_->close(); }

void Listener::start(OnAccept on_accept) {
  impl_->on_accept = std::move(on_accept);
  impl_->await();
}

void Listener::accept_waiting() { impl_->accept(SOMAXCONN); }

const Endpoint& Listener::address() const { return impl_->address; }

}  // namespace penstock::net
