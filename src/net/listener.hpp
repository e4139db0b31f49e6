#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/descriptor.hpp"
#include "net/endpoint.hpp"
#include "net/ip_address.hpp"
#include "net/loop.hpp"

namespace penstock::net {

// A listening socket. Destroying it closes it, and removes a Unix socket's file.
class Listener {
 public:
  // `peer` is empty on a Unix socket.
  using OnAccept = std::function<void(Descriptor socket, std::optional<IpAddress> peer)>;

  // Replaces a Unix socket's file if nothing listens on it.
  static Result<std::unique_ptr<Listener>> open(Loop& loop, const Endpoint& address);
  ~Listener();

  // Until this is called, connections wait in the kernel's queue.
  void start(OnAccept on_accept);

  // Takes the connections that are waiting now.
  void accept_waiting();

  // If port 0 was asked for, the address has the port that the kernel chose.
  [[nodiscard]] const Endpoint& address() const;

 private:
  class Impl;
  explicit Listener(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<Impl> impl_;
};

}  // namespace penstock::net
