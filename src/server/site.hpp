#pragma once

#include <list>
#include <memory>

#include "config/config.hpp"
#include "engine/worker.hpp"
#include "json/read.hpp"
#include "net/loop.hpp"
#include "policy/query.hpp"
#include "server/upstream.hpp"
#include "server/vitals.hpp"

namespace penstock::server {

class Site;

// A client's connection, in any protocol. Its site owns it.
class Connection {
 public:
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  // Called several times a second, to enforce its timeouts.
  virtual void tick(Deadline now) = 0;

  // Whether a drain has to end this connection before the server may exit.
  [[nodiscard]] virtual bool delays_exit() const { return true; }

 protected:
  explicit Connection(Site& site) : site_(site) {}

  // The site destroys it soon, from the loop. Call it once.
  void release();

  [[nodiscard]] Site& site() const { return site_; }

 private:
  friend class Site;

  Site& site_;
  std::list<std::unique_ptr<Connection>>::iterator place_;
  bool released_ = false;
};

// One thread's share of the server: its loop, its way to the store, and its connections.
class Site {
 public:
  // It adds its meter to `vitals`, whose count of connections is raised before adopt(), and lowered here.
  Site(const config::Config& config, engine::Engine& engine, const net::TlsContext* upstream_tls,
       Vitals& vitals);

  void adopt(std::unique_ptr<Connection> connection);

  // Adopts work that is no connection, but that a drain must wait for.
  void adopt_chore(std::unique_ptr<Connection> chore);

  // The first stage of a shutdown: traffic is still served, but health checks fail and HTTP connections close
  // after their next answer, so that balancers and clients move to other instances.
  void announce_shutdown() { shutting_down_ = true; }

  // The second stage: every connection closes after its next answer, or once it is idle.
  void drain();

  // Calls `on_drained` once the drain has left no connection that delays the exit, or has timed out.
  void when_drained(std::function<void()> on_drained);

  [[nodiscard]] bool shutting_down() const { return shutting_down_; }
  [[nodiscard]] bool draining() const { return draining_since_ != Deadline::max(); }
  [[nodiscard]] Deadline draining_since() const { return draining_since_; }

  [[nodiscard]] const config::Config& config() const { return config_; }
  [[nodiscard]] const policy::PolicySet& policies() const { return *policies_; }
  [[nodiscard]] const std::shared_ptr<const policy::PolicySet>& shared_policies() const { return policies_; }
  void set_policies(std::shared_ptr<const policy::PolicySet> policies) { policies_ = std::move(policies); }

  // Call before a job's bill is written. It costs nothing unless there has been a reload.
  void bind(engine::Job& job) const {
    if (job.policies != policies_) {
      job.policies = policies_;
    }
  }

  [[nodiscard]] engine::Engine& engine() const { return engine_; }
  [[nodiscard]] const Vitals& vitals() const { return vitals_; }
  void count_bad_request() { meter_.bad_requests.add(); }
  [[nodiscard]] net::Loop& loop() { return loop_; }
  [[nodiscard]] engine::Worker& worker() { return worker_; }

  [[nodiscard]] Pool& pool() { return pool_; }

  // For use between two turns of the loop, so that connections need none of their own.
  struct Scratch {
    policy::Query query;
    Check check;
    json::CheckReader reader;
    std::string body;
  };
  [[nodiscard]] Scratch& scratch() { return scratch_; }

 private:
  friend class Connection;

  void tick();
  void bury();

  const config::Config& config_;
  std::shared_ptr<const policy::PolicySet> policies_;
  engine::Engine& engine_;
  Vitals& vitals_;
  engine::Meter& meter_;
  net::Loop loop_;
  engine::Worker worker_;
  Pool pool_;
  Scratch scratch_;
  std::list<std::unique_ptr<Connection>> connections_;
  std::list<std::unique_ptr<Connection>> released_;
  std::vector<Connection*> ticked_;
  bool shutting_down_ = false;
  Deadline draining_since_ = Deadline::max();
  std::function<void()> on_drained_;
  net::Timer ticker_;
  net::Timer burial_;
};

}  // namespace penstock::server
