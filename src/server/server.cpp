#include "server/server.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <latch>
#include <thread>
#include <utility>

#include "base/cpus.hpp"
#include "base/log.hpp"
#include "net/listener.hpp"
#include "policy/rate.hpp"
#include "server/api.hpp"
#include "server/grpc/connection.hpp"
#include "server/proxy/connection.hpp"
#include "server/resp/connection.hpp"
#include "server/systemd.hpp"

namespace penstock::server {
namespace {

constexpr Micros store_patience = std::chrono::seconds{1};

// Past the cap, this many more are kept just long enough to be told so; any others are closed unread.
constexpr std::size_t max_turned_away = 128;
// The admin port has this many beyond the cap, so that a full server still answers its probes.
constexpr std::size_t admin_reserve = 32;
// For listeners, files and, on each thread, the loop and connections to Redis.
constexpr std::size_t spare_descriptors = 32;
constexpr std::size_t spare_descriptors_per_thread = 16;

std::size_t default_threads() {
  const std::size_t cores = usable_cores();
  const std::size_t quota = cpu_quota().value_or(cores);
  if (quota < cores) {
    log::info(fmt::format("the cgroup's CPU quota allows {} of the {} cores; server.threads overrides that",
                          quota, cores));
  }
  return std::min({cores, quota, static_cast<std::size_t>(config::max_threads)});
}

// Raises the limit on open files, and returns how many connections fit within it.
std::size_t connection_cap(std::size_t wanted, std::size_t threads, bool proxying) {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  ::getrlimit(RLIMIT_NOFILE, &files);
  const std::size_t kept =
      max_turned_away + 2 * admin_reserve + spare_descriptors + threads * spare_descriptors_per_thread;
  const std::size_t possible = (files.rlim_cur - std::min(kept, files.rlim_cur / 2)) / (proxying ? 2 : 1);
  if (possible < wanted) {
    log::warn(fmt::format("the limit on open files allows {} connections, fewer than server.max_connections",
                          possible));
  }
  return std::min(wanted, possible);
}

class Server {
 public:
  Server(const config::Config& config, engine::Engine& engine, const net::TlsContext* upstream_tls)
      : config_(config) {
    const std::size_t threads = config.server.threads > 0 ? config.server.threads : default_threads();
    max_connections_ = connection_cap(config.server.max_connections, threads,
                                      config.server.proxy.listener.address.has_value());
    vitals_.refusal_log.set_rate(config.log.refusals_a_minute);
    for (std::size_t i = 0; i < threads; ++i) {
      sites_.push_back(std::make_unique<Site>(config, engine, upstream_tls, vitals_));
    }
  }

  std::optional<Error> run(Load load) {
    std::optional<Error> error = open("api", config_.server.api, make_api_connection, 0);
    error = error ? error : open("admin", config_.server.admin, make_admin_connection, admin_reserve);
    error = error ? error : open("proxy", config_.server.proxy.listener, proxy::make_connection, 0);
    error = error ? error : open("grpc", config_.server.grpc, grpc::make_connection, 0);
    error = error ? error : open("resp", config_.server.resp, resp::make_connection, 0);
    if (error) {
      return error;
    }
    if (ports_.empty()) {
      return Error{"bad_config", "every listener is off; turn on api, proxy, grpc or resp"};
    }
    first().loop().on_termination([this] { terminate(); });
    Reloader reloader(config_, vitals_, std::move(load),
                      [this](const auto& policies) { switch_to(policies); });
    first().loop().on_hangup([&] { reloader.request(); });
    first().worker().follow_overrides();

    // Connections wait in the kernel's queue until each thread has tried the store.
    std::latch tried(static_cast<std::ptrdiff_t>(sites_.size() - 1));
    std::vector<std::jthread> threads;
    for (std::size_t i = 1; i < sites_.size(); ++i) {
      threads.emplace_back([&tried, &site = *sites_[i]] {
        site.worker().await_store(store_patience);
        tried.count_down();
        site.loop().run();
      });
    }
    first().worker().await_store(store_patience);
    tried.wait();
    for (const std::unique_ptr<Port>& port : ports_) {
      if (port->listener) {
        port->listener->start([this, &port = *port](Descriptor socket, std::optional<net::IpAddress> peer) {
          admit(port, {.socket = std::move(socket), .peer = peer, .tls = port.tls.get()});
        });
        log::info(fmt::format("{} listening on {}", port->name, port->listener->address().to_string()));
      }
    }
    accepting_ = true;
    log::info(fmt::format("ready, with {} thread{}", sites_.size(), sites_.size() == 1 ? "" : "s"));
    notify_systemd("READY=1");
    first().loop().run();
    return std::nullopt;
  }

 private:
  using Make = std::unique_ptr<Connection> (*)(Site&, Arrival);

  struct Port {
    std::string_view name;
    Make make;
    std::size_t reserve;
    std::unique_ptr<net::TlsContext> tls{};
    std::unique_ptr<net::Listener> listener{};
  };

  Site& first() { return *sites_.front(); }

  std::optional<Error> open(std::string_view name, const config::Listener& settings, Make make,
                            std::size_t reserve) {
    if (!settings.address) {
      return std::nullopt;
    }
    Port& port =
        *ports_.emplace_back(std::make_unique<Port>(Port{.name = name, .make = make, .reserve = reserve}));
    if (settings.tls) {
      Result<net::TlsContext> tls = net::TlsContext::load(net::TlsContext::Role::server, *settings.tls);
      if (!tls) {
        return tls.error();
      }
      port.tls = std::make_unique<net::TlsContext>(*std::move(tls));
      if (make == grpc::make_connection) {
        port.tls->offer_http2();
      }
    }
    Result<std::unique_ptr<net::Listener>> listener = net::Listener::open(first().loop(), *settings.address);
    if (!listener) {
      return Error{listener.error().code, fmt::format("{} with --{}", listener.error().message, name)};
    }
    port.listener = *std::move(listener);
    return std::nullopt;
  }

  // From the reloader's thread. The line is logged once every site has switched.
  void switch_to(const std::shared_ptr<const policy::PolicySet>& policies) {
    first().engine().rulebook().replace(policies);
    const auto left = std::make_shared<std::atomic<std::size_t>>(sites_.size());
    for (const std::unique_ptr<Site>& site : sites_) {
      site->loop().post([&site = *site, policies, left] {
        site.set_policies(policies);
        if (--*left == 0) {
          log::info("reloaded the policies");
        }
      });
    }
  }

  // In turn, so that a gateway's few long-lived connections spread evenly.
  void admit(const Port& port, Arrival arrival) {
    const std::size_t open = vitals_.open_connections.load(std::memory_order_relaxed);
    const std::size_t cap = max_connections_ + (port.reserve > 0 ? max_turned_away + port.reserve : 0);
    arrival.over_capacity = open >= cap;
    if (open >= cap + (port.reserve > 0 ? port.reserve : max_turned_away)) {
      return;
    }
    vitals_.open_connections.fetch_add(1, std::memory_order_relaxed);
    // The admin API works where the live overrides are followed.
    Site& site = port.make == make_admin_connection ? first() : *sites_[next_site_++ % sites_.size()];
    site.loop().post([&site, make = port.make, arrival = std::make_shared<Arrival>(std::move(arrival))] {
      site.adopt(make(site, std::move(*arrival)));
    });
  }

  void terminate() {
    if (std::exchange(terminating_, true)) {
      stop();
      return;
    }
    notify_systemd("STOPPING=1");
    for (const std::unique_ptr<Site>& site : sites_) {
      site->loop().post([&site = *site] { site.announce_shutdown(); });
    }
    const Micros delay = config_.server.drain_delay;
    if (delay == Micros::zero() || !accepting_) {
      drain();
      return;
    }
    log::info(fmt::format("no longer ready; serving for another {}", policy::format_duration(delay)));
    drain_timer_.emplace(first().loop(), [this] { drain(); });
    drain_timer_->start_in(delay);
  }

  void drain() {
    log::info("draining");
    for (const std::unique_ptr<Port>& port : ports_) {
      if (port->make == make_admin_connection) {
        continue;
      }
      if (accepting_) {
        port->listener->accept_waiting();
      }
      port->listener.reset();
    }
    for (const std::unique_ptr<Site>& site : sites_) {
      site->loop().post([this, &site = *site] {
        site.drain();
        site.when_drained([this] { on_site_drained(); });
      });
    }
  }

  // From a site's thread. The first site is asked again, since it may have taken an admin request meanwhile.
  void on_site_drained() {
    if (++drained_ == sites_.size()) {
      first().loop().post([this] { first().when_drained([this] { stop(); }); });
    }
  }

  void stop() {
    for (const std::unique_ptr<Site>& site : sites_) {
      site->loop().stop();
    }
  }

  const config::Config& config_;
  std::size_t max_connections_ = 0;
  Vitals vitals_;
  std::atomic<std::size_t> drained_ = 0;
  std::vector<std::unique_ptr<Site>> sites_;
  std::vector<std::unique_ptr<Port>> ports_;
  std::optional<net::Timer> drain_timer_;
  std::size_t next_site_ = 0;
  bool accepting_ = false;
  bool terminating_ = false;
};

}  // namespace

std::optional<Error> serve(const config::Config& config, Load load) {
  std::optional<net::TlsContext> upstream_tls;
  if (const config::Proxy& proxy = config.server.proxy; proxy.upstream_tls) {
    Result<net::TlsContext> loaded = net::TlsContext::load(net::TlsContext::Role::client, proxy.tls);
    if (!loaded) {
      return loaded.error();
    }
    upstream_tls = *std::move(loaded);
  }
  const Result<std::unique_ptr<engine::Engine>> engine = engine::Engine::open(config.store, config.policies);
  if (!engine) {
    return engine.error();
  }
  if (config.store.redis) {
    log::info(fmt::format("store: {}", config.store.redis->location.to_string()));
  } else {
    log::info("store: memory; limits are per process, so several instances need store.url to share them");
  }
  (*engine)->start_upkeep();
  std::optional<Error> error =
      Server(config, **engine, upstream_tls ? &*upstream_tls : nullptr).run(std::move(load));
  error = error ? error : (*engine)->close();
  if (!error) {
    log::info("stopped");
  }
  return error;
}

}  // namespace penstock::server
