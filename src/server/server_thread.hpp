#pragma once

#include "server/frontend.hpp"

namespace penstock::server {

// One thread's share of the server: its context, its front ends and its connections. Once the thread runs,
// only that thread may call these functions; others reach it through `context().loop().post()`.
class ServerThread {
 public:
  ServerThread(const config::Config& config, engine::Engine& engine, ServerMetrics& metrics);

  [[nodiscard]] ThreadContext& context() { return context_; }

  // Front ends are numbered in the order in which they are added.
  std::optional<Error> add_frontend(MakeFrontend make);
  void accept(std::size_t frontend, AcceptedSocket accepted);

  void set_policies(std::shared_ptr<const policy::PolicySet> policies) {
    context_.policies_ = std::move(policies);
  }

  // These start the two stages of a shutdown.
  void announce_shutdown() { context_.shutting_down_ = true; }
  void drain();

  // Calls `on_drained` once the drain has left no connection that delays the exit, or has timed out.
  void when_drained(std::function<void()> on_drained);

 private:
  void tick();

  ThreadContext context_;
  std::vector<std::unique_ptr<Frontend>> frontends_;
  ConnectionList connections_;
  std::function<void()> on_drained_;
  net::Timer ticker_;
};

}  // namespace penstock::server
