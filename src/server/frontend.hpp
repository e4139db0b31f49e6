#pragma once

#include "base/descriptor.hpp"
#include "net/ip_address.hpp"
#include "net/tls.hpp"
#include "server/thread_context.hpp"

namespace penstock::server {

struct AcceptedSocket {
  Descriptor socket;
  const config::Listener* listener = nullptr;
  std::optional<net::IpAddress> peer{};  // Empty on a Unix socket.
  const net::TlsContext* tls = nullptr;
  bool over_capacity = false;  // The server is full: this connection gets one error and is closed.
};

// Serves one listener on one thread, and owns what that thread's connections share. It outlives them.
class Frontend {
 public:
  virtual ~Frontend() = default;
  virtual std::unique_ptr<Connection> accept(AcceptedSocket accepted) = 0;

  // Called several times a second.
  virtual void tick(Deadline /*now*/) {}
};

// Makes a thread's front end. Its background tasks go into `connections`.
using MakeFrontend = Result<std::unique_ptr<Frontend>> (*)(ThreadContext& context,
                                                           ConnectionList& connections);

// A front end that makes a `Client(context, shared, accepted)` for each socket, and one `Shared` for them
// all.
template <typename Client, typename Shared>
class SimpleFrontend final : public Frontend {
 public:
  explicit SimpleFrontend(ThreadContext& context) : context_(context) {}

  static Result<std::unique_ptr<Frontend>> make(ThreadContext& context) {
    return std::unique_ptr<Frontend>(std::make_unique<SimpleFrontend>(context));
  }

  std::unique_ptr<Connection> accept(AcceptedSocket accepted) override {
    return std::make_unique<Client>(context_, shared_, std::move(accepted));
  }

 private:
  ThreadContext& context_;
  Shared shared_;
};

struct NothingShared {};

// What serves one of config::listener_settings.
struct ListenerKind {
  std::string_view name;
  MakeFrontend make;
  bool speaks_http2 = false;
  // An admin listener stays open during a drain, has room beyond server.max_connections, and runs on the
  // first thread, which follows the live overrides.
  bool is_admin = false;
};

}  // namespace penstock::server
