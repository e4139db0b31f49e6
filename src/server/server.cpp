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
#include "server/server_thread.hpp"
#include "server/systemd.hpp"

namespace penstock::server {
namespace {

constexpr Micros store_connect_timeout = std::chrono::seconds{1};

// Past the cap, this many connections get an error; any others are closed unread.
constexpr std::size_t max_over_capacity = 128;
// The admin port has this many beyond the cap, so that a full server still answers its probes.
constexpr std::size_t admin_reserve = 32;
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
std::size_t connection_cap(std::size_t wanted, std::size_t threads, bool proxying) {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  ::getrlimit(RLIMIT_NOFILE, &files);
  const std::size_t reserved =
      max_over_capacity + 2 * admin_reserve + spare_descriptors + threads * spare_descriptors_per_thread;
  const std::size_t possible = (files.rlim_cur - std::min(reserved, files.rlim_cur / 2)) / (proxying ? 2 : 1);
  if (possible < wanted) {
    log::warn(fmt::format("the limit on open files allows {} connections, fewer than server.max_connections",
                          possible));
  }
  return std::min(wanted, possible);
}

// Owns the threads and the listeners. It runs on the first thread, which also accepts every connection.
class Server {
 public:
  Server(const config::Config& config, engine::Engine& engine) : config_(config) {
    const std::size_t threads = config.server.threads > 0 ? config.server.threads : default_threads();
    max_connections_ = connection_cap(config.server.max_connections, threads,
                                      config.server.listeners.at("proxy").address.has_value());
    metrics_.refusal_log.set_rate(config.log.refusals_per_minute);
    for (std::size_t i = 0; i < threads; ++i) {
      threads_.push_back(std::make_unique<ServerThread>(config, engine, metrics_));
    }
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

    // Other connections wait in the kernel's queue until each thread has tried the store, and the live
    // overrides are read.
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
    tried.wait();
    start_listeners(false);
    metrics_.is_serving = true;
    log::info(fmt::format("ready, with {} thread{}", threads_.size(), threads_.size() == 1 ? "" : "s"));
    notify_systemd("READY=1");
    loop().run();
    return std::nullopt;
  }

 private:
  struct Port {
    ListenerKind kind;
    const config::Listener* settings;
    std::size_t frontend;  // The index of this port's front end in each thread.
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

  // Threads take connections in turn, so that a gateway's few long-lived ones spread evenly.
  void admit(const Port& port, AcceptedSocket accepted) {
    const std::size_t open = metrics_.open_connections.load(std::memory_order_relaxed);
    const std::size_t cap = max_connections_ + (port.kind.is_admin ? max_over_capacity + admin_reserve : 0);
    accepted.over_capacity = open >= cap;
    if (accepted.over_capacity) {
      metrics_.refused_connections.raise();
    }
    if (open >= cap + (port.kind.is_admin ? admin_reserve : max_over_capacity)) {
      return;
    }
    metrics_.open_connections.fetch_add(1, std::memory_order_relaxed);
    ServerThread& thread = port.kind.is_admin ? first() : *threads_[next_thread_++ % threads_.size()];
    thread.context().loop().post([&thread, frontend = port.frontend,
                                  accepted = std::make_shared<AcceptedSocket>(std::move(accepted))] {
      thread.accept(frontend, std::move(*accepted));
    });
  }

  void terminate() {
    if (std::exchange(terminating_, true)) {
      stop();
      return;
    }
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
      loop().post([this] { first().when_drained([this] { stop(); }); });
    }
  }

  void stop() {
    for (const std::unique_ptr<ServerThread>& thread : threads_) {
      thread->context().loop().stop();
    }
  }

  const config::Config& config_;
  std::size_t max_connections_ = 0;
  ServerMetrics metrics_;
  std::atomic<std::size_t> drained_ = 0;
  std::vector<std::unique_ptr<ServerThread>> threads_;
  std::deque<Port> ports_;
  std::optional<net::Timer> drain_timer_;
  std::size_t next_thread_ = 0;
  bool terminating_ = false;
};

}  // namespace

std::optional<Error> serve(const config::Config& config, std::span<const ListenerKind> kinds, Load load) {
  ASSIGN_OR_RETURN(const auto engine, engine::Engine::open(config.store, config.policies));
  if (config.store.redis) {
    log::info(fmt::format("store: {}", config.store.redis->location.to_string()));
  } else {
    log::info("store: memory; limits are per process, so several instances need store.url to share them");
  }
  engine->start_maintenance();
  RETURN_IF_ERROR(Server(config, *engine).run(kinds, std::move(load)));
  RETURN_IF_ERROR(engine->close());
  log::info("stopped");
  return std::nullopt;
}

}  // namespace penstock::server
