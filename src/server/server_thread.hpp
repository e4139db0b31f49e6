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
  void accept(std::size_t frontend, AcceptedSocket accepted, std::shared_ptr<ConnectionPermit> permit);

  void set_fetcher(IdentityFetcher& fetcher) { context_.fetcher_ = &fetcher; }
  void set_refusals(RefusalSync& refusals) { context_.refusals_ = &refusals; }

  void set_policies(std::shared_ptr<const policy::PolicySet> policies) {
    context_.policies_ = std::move(policies);
  }

  // These start the two stages of a shutdown.
  void announce_shutdown() { context_.shutting_down_ = true; }
  void drain();

  // Ends the drain as its timeout would: cuts off the connections that are left, and settles their holds.
  void end_drain();

  // Calls `on_drained` once no connection delays the exit and every settle is confirmed, or the time for both
  // is up.
  void when_drained(std::function<void()> on_drained);

 private:
  void tick();

  ThreadContext context_;
  std::vector<std::unique_ptr<Frontend>> frontends_;
  ConnectionList connections_;
  std::function<void()> on_drained_;
  std::optional<Deadline> drain_ended_at_;
  net::Timer ticker_;
};

}  // namespace penstock::server
