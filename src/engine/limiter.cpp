#include "penstock/limiter.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "config/config.hpp"
#include "engine/decision.hpp"
#include "policy/query.hpp"
#include "policy/ticket.hpp"

namespace penstock {
namespace {

constexpr Micros connection_patience = std::chrono::seconds{1};

// A worker on a thread of its own, for callers that block.
class IoThread {
 public:
  explicit IoThread(engine::Engine& engine) : worker_(engine, loop_) {
    worker_.follow_overrides();
    worker_.await_store(connection_patience);
    thread_ = std::jthread([this] { loop_.run(); });
  }
  IoThread(const IoThread&) = delete;
  IoThread& operator=(const IoThread&) = delete;
  ~IoThread() { loop_.stop(); }

  void decide(engine::Job& job) {
    std::mutex mutex;
    std::condition_variable changed;
    bool decided = false;
    // Posted, so that the loop has let go of the job by the time that its owner wakes.
    job.on_decided = [&] {
      loop_.post([&] {
        const std::scoped_lock lock(mutex);
        decided = true;
        changed.notify_one();
      });
    };
    loop_.post([&] {
      if (job.bill.purpose == store::Purpose::charge ? worker_.decide(job) : worker_.amend(job)) {
        job.on_decided();
      }
    });
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return decided; });
  }

 private:
  net::Loop loop_;
  engine::Worker worker_;
  std::jthread thread_;
};

config::Overrides overrides_of(const LimiterOptions& options) {
  return {.store = options.store, .listening = false};
}

}  // namespace

class Limiter::Impl {
 public:
  static Result<Limiter> make(Result<config::Config> config, const LimiterOptions& options) {
    if (!config) {
      return config.error();
    }
    if (options.clock) {
      config->store.memory.clock = [clock = options.clock] {
        return std::clamp(std::chrono::floor<Micros>(clock()), Instant{}, latest_instant);
      };
    }
    Result<std::unique_ptr<engine::Engine>> engine = engine::Engine::open(config->store, config->policies);
    if (!engine) {
      return engine.error();
    }
    auto impl = std::make_unique<Impl>();
    impl->policies_ = config->policies;
    impl->engine_ = *std::move(engine);
    // A caller's clock is read only from within the caller's own calls, unless snapshots need it.
    if (!options.clock || !config->store.snapshot.empty()) {
      impl->engine_->start_upkeep();
    }
    if (config->store.redis) {
      impl->io_ = std::make_unique<IoThread>(*impl->engine_);
    }
    return Limiter(std::move(impl));
  }

  [[nodiscard]] Result<Decision> check(const Check& check) const {
    thread_local policy::Query query;
    thread_local engine::Job job;
    if (std::optional<Error> error = query.resolve(*policies_, check, job.bill)) {
      return *std::move(error);
    }
    run(job);
    return to_decision(job, policies_->headers);
  }

  [[nodiscard]] Result<bool> settle(const std::string& ticket, std::optional<std::int64_t> cost) const {
    engine::Job job;
    if (std::optional<Error> error = policy::read_ticket(ticket, cost, job.bill)) {
      return *std::move(error);
    }
    run(job);
    return job.bill.failure == store::Failure::none ? Result<bool>(job.bill.amended)
                                                    : engine::amendment_failure();
  }

 private:
  void run(engine::Job& job) const {
    if (io_) {
      io_->decide(job);
    } else {
      engine::Worker::decide_in_memory(*engine_, job);
    }
  }

  std::shared_ptr<const policy::PolicySet> policies_;
  std::unique_ptr<engine::Engine> engine_;
  std::unique_ptr<IoThread> io_;
};

Limiter::Limiter(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Limiter::Limiter(Limiter&& other) noexcept = default;
Limiter& Limiter::operator=(Limiter&& other) noexcept = default;
Limiter::~Limiter() = default;

Result<Limiter> Limiter::from_file(const std::string& path, const LimiterOptions& options) {
  return Impl::make(config::load_file(path, overrides_of(options)), options);
}

Result<Limiter> Limiter::from_yaml(const std::string& text, const LimiterOptions& options) {
  return Impl::make(config::load_text(text, "policy", overrides_of(options)), options);
}

Result<Decision> Limiter::check(const Check& check) const {
  if (check.policies.empty() && !check.request) {
    return Error{"bad_request", "neither 'policies' nor 'request' is given; give one of them"};
  }
  return impl_->check(check);
}

Result<bool> Limiter::settle(const std::string& ticket, std::optional<std::int64_t> cost) const {
  return impl_->settle(ticket, cost);
}

}  // namespace penstock
