#include "server/server_thread.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace penstock::server {
namespace {

constexpr Micros min_tick = std::chrono::milliseconds{20};
constexpr Micros max_tick = std::chrono::milliseconds{500};

}  // namespace

ServerThread::ServerThread(const config::Config& config, engine::Engine& engine, ServerMetrics& metrics)
    : context_(config, engine, metrics),
      connections_(context_.loop(), metrics),
      ticker_(context_.loop(), [this] { tick(); }) {
  ticker_.soon();
}

std::optional<Error> ServerThread::add_frontend(MakeFrontend make) {
  ASSIGN_OR_RETURN(auto frontend, make(context_, connections_));
  frontends_.push_back(std::move(frontend));
  return std::nullopt;
}

void ServerThread::accept(std::size_t frontend, AcceptedSocket accepted) {
  connections_.add_client(frontends_[frontend]->accept(std::move(accepted)));
}

void ServerThread::drain() {
  context_.draining_since_ = Monotonic::now();
  tick();
}

void ServerThread::when_drained(std::function<void()> on_drained) {
  on_drained_ = std::move(on_drained);
  tick();
}

void ServerThread::tick() {
  const Deadline now = Monotonic::now();
  connections_.tick(now);
  context_.metrics_.refused_connections.flush();
  context_.metrics_.bad_requests.flush();
  for (const std::unique_ptr<Frontend>& frontend : frontends_) {
    frontend->tick(now);
  }
  const config::Server& server = context_.config().server;
  const config::Proxy& proxy = server.proxy;
  const Micros shortest_timeout =
      std::min({server.idle_timeout, server.request_timeout, proxy.connect_timeout, proxy.response_timeout,
                proxy.stream_timeout, proxy.client_timeout, proxy.pool_timeout});
  ticker_.start(now +
                (context_.draining() ? min_tick : std::clamp(shortest_timeout / 4, min_tick, max_tick)));
  if (on_drained_ &&
      (!connections_.delays_exit() || now - context_.draining_since() >= server.drain_timeout)) {
    std::exchange(on_drained_, nullptr)();
  }
}

}  // namespace penstock::server
