#include "server/server.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <latch>
#include <utility>

#include "base/error.hpp"
#include "base/machine.hpp"
#include "net/listener.hpp"
#include "policy/rate.hpp"
#include "server/connection_limiter.hpp"
#include "server/event_sender.hpp"
#include "server/identity_fetcher.hpp"
#include "server/refusal_sync.hpp"
#include "server/server_thread.hpp"
#include "server/systemd.hpp"

namespace penstock::server {
namespace {

constexpr Micros store_connect_timeout = std::chrono::seconds{1};

// These descriptors are kept for listeners, files, and each thread's loop and connections to Redis.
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
std::size_t connection_cap(const config::Config& config, std::size_t threads) {
  const config::Server& server = config.server;
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  ::getrlimit(RLIMIT_NOFILE, &files);
  const std::size_t spare = spare_descriptors +
                            threads * spare_descriptors_per_thread * (1 + config.store.named.size()) +
                            config.policies->lookups.size() * http::Client::max_connections;
  const auto listeners = std::ranges::count_if(
      server.listeners, [](const auto& entry) { return entry.second.address && entry.first != "admin"; });
  const std::size_t possible = ConnectionLimiter::most_connections(
      files.rlim_cur - std::min(spare, files.rlim_cur / 4), server.listeners.at("proxy").address ? 2 : 1,
      static_cast<std::size_t>(listeners));
  const std::size_t wanted = server.max_connections;
  if (possible < wanted) {
    log::warn(fmt::format("the limit on open files allows {} connections, fewer than server.max_connections",
                          possible));
  }
  return std::min(wanted, possible);
}

// Owns the threads and the listeners. It runs on the first thread, which also accepts every connection.
class Server {
 public:
  Server(const config::Config& config, engine::Engine& engine, std::size_t threads)
      : config_(config), limiter_(connection_cap(config, threads), metrics_) {
    metrics_.refusal_log.set_rate(config.log.refusals_per_minute);
    for (std::size_t i = 0; i < threads; ++i) {
      threads_.push_back(std::make_unique<ServerThread>(config, engine, metrics_));
    }
    fetcher_ =
        std::make_unique<IdentityFetcher>(loop(), first().context().shared_policies(), metrics_.identity);
    for (const std::unique_ptr<ServerThread>& thread : threads_) {
      thread->set_fetcher(*fetcher_);
    }
    refusals_ = std::make_unique<RefusalSync>(loop(), first().context().worker(), metrics_);
    first().set_refusals(*refusals_);
    events_ = std::make_unique<EventSender>(loop(), first().context().shared_policies(), metrics_);
    engine.stores().on_threshold = [this](const ThresholdEvent& event) { events_->add(event); };
  }

  std::optional<Error> run(std::span<const ListenerKind> kinds, Load load) {
    for (const ListenerKind& kind : kinds) {
      RETURN_IF_ERROR(open(kind));
    }
    if (ports_.empty()) {
      return Error{"bad_config", "every listener is off; turn on api, proxy, grpc or resp"};
    }
    loop().on_signals({SIGTERM, SIGINT}, [this] { terminate(); });
    Reloader reloader(config_, metrics_, std::move(load),
                      [this](const auto& policies) { switch_to(policies); });
    loop().on_signals({SIGHUP}, [&] { reloader.request(); });
    first().context().worker().follow_overrides();

    start_listeners(true);

    // Other connections wait in the kernel's queue until each thread has tried the store, the live
    // overrides are read, and the issuer's keys have been asked for.
    std::latch tried(std::ssize(threads_) - 1);
    std::vector<std::jthread> others;
    for (std::size_t i = 1; i < threads_.size(); ++i) {
      others.emplace_back([&tried, &context = threads_[i]->context()] {
        context.worker().await_store(store_connect_timeout);
        tried.count_down();
        context.loop().run();
      });
    }
    first().context().worker().await_store(store_connect_timeout);
    fetcher_->await_keys();
    tried.wait();
    if (!draining_) {
      start_listeners(false);
      metrics_.is_serving = true;
      log::info(fmt::format("ready, with {} thread{}", threads_.size(), threads_.size() == 1 ? "" : "s"));
      notify_systemd("READY=1");
    }
    loop().run();
    return std::nullopt;
  }

 private:
  struct Port {
    ListenerKind kind;
    const config::Listener* settings;
    std::size_t
        frontend;  // The index of this port's front end in each thread, and its number in the limiter.
    std::unique_ptr<net::TlsContext> tls{};
    std::unique_ptr<net::Listener> listener{};
  };

  ServerThread& first() { return *threads_.front(); }
  net::Loop& loop() { return first().context().loop(); }

  void start_listeners(bool admin) {
    for (const Port& port : ports_) {
      if (port.listener && port.kind.is_admin == admin) {
        port.listener->start([this, &port](Descriptor socket, std::optional<net::IpAddress> peer) {
          admit(
              port,
              {.socket = std::move(socket), .listener = port.settings, .peer = peer, .tls = port.tls.get()});
        });
        log::info(fmt::format("{} listening on {}", port.kind.name, port.listener->address().to_string()));
      }
    }
  }

  // Has each thread call `work` with itself.
  template <typename Work>
  void post_to_all(const Work& work) {
    for (const std::unique_ptr<ServerThread>& thread : threads_) {
      thread->context().loop().post([work, &thread = *thread] { work(thread); });
    }
  }

  std::optional<Error> open(const ListenerKind& kind) {
    const config::Listener& settings = config_.server.listeners.at(kind.name);
    if (!settings.address) {
      return std::nullopt;
    }
    for (const std::unique_ptr<ServerThread>& thread : threads_) {
      RETURN_IF_ERROR(thread->add_frontend(kind.make));
    }
    limiter_.add_listener(kind.is_admin);
    Port& port = ports_.emplace_back(Port{.kind = kind, .settings = &settings, .frontend = ports_.size()});
    if (settings.tls) {
      ASSIGN_OR_RETURN(auto tls, net::TlsContext::load(net::TlsContext::Role::server, *settings.tls));
      port.tls = std::make_unique<net::TlsContext>(std::move(tls));
      if (kind.speaks_http2) {
        port.tls->offer_http2();
      }
    }
    Result<std::unique_ptr<net::Listener>> listener = net::Listener::open(loop(), *settings.address);
    if (!listener) {
      return make_error(listener.error().code, "{} with --{}", listener.error().message, kind.name);
    }
    port.listener = *std::move(listener);
    return std::nullopt;
  }

  // Runs on the reloader's thread. The log line follows once every thread has switched.
  void switch_to(const std::shared_ptr<const policy::PolicySet>& policies) {
    first().context().engine().replace_policies(policies);
    post_to_all(
        [policies, left = std::make_shared<std::atomic<std::size_t>>(threads_.size())](ServerThread& thread) {
          thread.set_policies(policies);
          if (--*left == 0) {
            log::info("reloaded the policies");
          }
        });
  }

  // What the limiter counts a connection under: nothing for a trusted peer, and for IPv6 its network.
  std::optional<net::IpAddress> untrusted_peer(const std::optional<net::IpAddress>& peer) {
    const policy::ClientIp& client_ip = first().context().policies().client_ip;
    if (!peer || client_ip.trusts(*peer)) {
      return std::nullopt;
    }
    return peer->is_v4() ? *peer : peer->masked(client_ip.ipv6_prefix);
  }

  // Threads take connections in turn, so that a gateway's few long-lived ones spread evenly.
  void admit(const Port& port, AcceptedSocket accepted) {
    ServerThread& thread = port.kind.is_admin ? first() : *threads_[next_thread_++ % threads_.size()];
    net::Loop& its_loop = thread.context().loop();
    auto [permit, over_capacity] = limiter_.admit(port.frontend, untrusted_peer(accepted.peer), its_loop);
    if (!permit) {
      return;
    }
    accepted.over_capacity = over_capacity;
    its_loop.post([&thread, frontend = port.frontend, granted = std::move(permit),
                   accepted = std::make_shared<AcceptedSocket>(std::move(accepted))]() mutable {
      thread.accept(frontend, std::move(*accepted), std::move(granted));
    });
  }

  // A second signal skips the waiting but still settles the holds, and a third skips that too.
  void terminate() {
    if (++signals_ == 2) {
      drain_timer_.reset();
      drain();
      post_to_all([](ServerThread& thread) { thread.end_drain(); });
    } else if (signals_ > 2) {
      stop();
    } else {
      announce_shutdown();
    }
  }

  void announce_shutdown() {
    notify_systemd("STOPPING=1");
    post_to_all([](ServerThread& thread) { thread.announce_shutdown(); });
    const Micros delay = config_.server.drain_delay;
    if (delay == Micros::zero() || !metrics_.is_serving) {
      drain();
      return;
    }
    log::info(fmt::format("no longer ready; serving for another {}", policy::format_duration(delay)));
    drain_timer_.emplace(loop(), [this] { drain(); }).start_in(delay);
  }

  void drain() {
    if (std::exchange(draining_, true)) {
      return;
    }
    log::info("draining");
    for (Port& port : ports_) {
      if (port.kind.is_admin) {
        continue;
      }
      if (metrics_.is_serving) {
        port.listener->accept_waiting();
      }
      port.listener.reset();
    }
    post_to_all([this](ServerThread& thread) {
      thread.drain();
      thread.when_drained([this] { on_thread_drained(); });
    });
  }

  // Runs on the drained thread. The first thread is asked again, since it may have taken an admin request
  // meanwhile.
  void on_thread_drained() {
    if (++drained_ == threads_.size()) {
      loop().post([this] { first().when_drained([this] { events_->finish([this] { stop(); }); }); });
    }
  }

  void stop() {
    for (const std::unique_ptr<ServerThread>& thread : threads_) {
      thread->context().loop().stop();
    }
  }

  const config::Config& config_;
  ServerMetrics metrics_;
  ConnectionLimiter limiter_;
  std::atomic<std::size_t> drained_ = 0;
  std::vector<std::unique_ptr<ServerThread>> threads_;
  std::unique_ptr<IdentityFetcher> fetcher_;
  std::unique_ptr<RefusalSync> refusals_;
  std::unique_ptr<EventSender> events_;
  std::deque<Port> ports_;
  std::optional<net::Timer> drain_timer_;
  std::size_t next_thread_ = 0;
  int signals_ = 0;
  bool draining_ = false;
};

}  // namespace

std::optional<Error> serve(const config::Config& config, std::span<const ListenerKind> kinds, Load load) {
  ASSIGN_OR_RETURN(const auto engine, engine::Engine::open(config.store, config.policies));
  if (config.store.redis) {
    log::info(fmt::format("store: {}", config.store.redis->location.to_string()));
  } else {
    log::info("store: memory; limits are per process, so several instances need store.url to share them");
  }
  for (const store::NamedRedis& named : config.store.named) {
    log::info(fmt::format("store '{}': {}", named.name, named.redis.location.to_string()));
  }
  engine->start_maintenance();
  const std::size_t threads = config.server.threads > 0 ? config.server.threads : default_threads();
  RETURN_IF_ERROR(Server(config, *engine, threads).run(kinds, std::move(load)));
  RETURN_IF_ERROR(engine->close());
  log::info("stopped");
  return std::nullopt;
}

}  // namespace penstock::server
