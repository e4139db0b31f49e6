#include "server/site.hpp"

#include <algorithm>
#include <utility>

namespace penstock::server {
namespace {

using namespace std::chrono_literals;

constexpr Micros shortest_tick = 20ms;
constexpr Micros longest_tick = 500ms;

}  // namespace

void Connection::release() {
  released_ = true;
  site_.released_.splice(site_.released_.end(), site_.connections_, place_);
  site_.burial_.soon();
}

Site::Site(const config::Config& config, engine::Engine& engine, const net::TlsContext* upstream_tls,
           Vitals& vitals)
    : config_(config),
      policies_(config.policies),
      engine_(engine),
      vitals_(vitals),
      meter_(vitals.meters.emplace_back(vitals.refusal_log)),
      worker_(engine, loop_, &meter_),
      pool_(loop_, config.server.proxy, upstream_tls),
      ticker_(loop_, [this] { tick(); }),
      burial_(loop_, [this] { bury(); }) {
  ticker_.soon();
}

void Site::adopt(std::unique_ptr<Connection> connection) {
  const auto place = connections_.insert(connections_.end(), std::move(connection));
  (*place)->place_ = place;
}

void Site::adopt_chore(std::unique_ptr<Connection> chore) {
  vitals_.open_connections.fetch_add(1, std::memory_order_relaxed);
  adopt(std::move(chore));
}

void Site::bury() {
  vitals_.open_connections.fetch_sub(released_.size(), std::memory_order_relaxed);
  released_.clear();
}

void Site::drain() {
  draining_since_ = Monotonic::now();
  tick();
}

void Site::when_drained(std::function<void()> on_drained) {
  on_drained_ = std::move(on_drained);
  tick();
}

void Site::tick() {
  const Deadline now = Monotonic::now();
  // One may release another, as a client's does its settlement. Those stay alive until the burial.
  ticked_.clear();
  for (const std::unique_ptr<Connection>& connection : connections_) {
    ticked_.push_back(connection.get());
  }
  for (Connection* connection : ticked_) {
    if (!connection->released_) {
      connection->tick(now);
    }
  }
  const config::Server& limits = config_.server;
  pool_.tick(now);
  const config::Proxy& proxy = limits.proxy;
  const Micros least =
      std::min({limits.idle_timeout, limits.request_timeout, proxy.connect_timeout, proxy.response_timeout,
                proxy.stream_timeout, proxy.client_timeout, proxy.pool_timeout});
  const Micros usual = std::clamp(least / 4, shortest_tick, longest_tick);
  ticker_.start(now + (draining() ? shortest_tick : usual));
  if (on_drained_ && (std::ranges::none_of(connections_, &Connection::delays_exit) ||
                      now - draining_since_ >= limits.drain_timeout)) {
    std::exchange(on_drained_, nullptr)();
  }
}

}  // namespace penstock::server
