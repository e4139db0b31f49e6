#pragma once

#include "config/config.hpp"
#include "engine/worker.hpp"
#include "net/http/response.hpp"
#include "server/connection.hpp"
#include "server/server_metrics.hpp"

namespace penstock::server {

class IdentityFetcher;
class RefusalSync;

// The per-thread services that a front end may use.
class ThreadContext {
 public:
  ThreadContext(const config::Config& config, engine::Engine& engine, ServerMetrics& metrics)
      : config_(config),
        policies_(config.policies),
        engine_(engine),
        metrics_(metrics),
        thread_metrics_(metrics.threads.emplace_back(metrics.refusal_log)),
        worker_(engine, loop_, &thread_metrics_) {
    scratch_.resolver.keep_provenance();
  }

  [[nodiscard]] const config::Config& config() const { return config_; }
  [[nodiscard]] const policy::PolicySet& policies() const { return *policies_; }
  [[nodiscard]] const std::shared_ptr<const policy::PolicySet>& shared_policies() const { return policies_; }
  [[nodiscard]] engine::Engine& engine() const { return engine_; }
  [[nodiscard]] ServerMetrics& metrics() const { return metrics_; }
  [[nodiscard]] net::Loop& loop() { return loop_; }
  [[nodiscard]] engine::Worker& worker() { return worker_; }
  [[nodiscard]] IdentityFetcher& fetcher() const { return *fetcher_; }
  [[nodiscard]] RefusalSync& refusals() const { return *refusals_; }  // Only the first thread has them.

  // Returns the job's empty Charge, under the policies that are now in force.
  store::Transaction& start(engine::Job& job) const { return job.start(policies_); }

  void count_bad_request() { metrics_.bad_requests.raise(); }

  // In the first stage of a shutdown, traffic is still served but health checks fail. In the second, the
  // drain, every connection closes after its next answer, or once it is idle.
  [[nodiscard]] bool shutting_down() const { return shutting_down_; }
  [[nodiscard]] bool draining() const { return draining_since_ != Deadline::max(); }
  [[nodiscard]] Deadline draining_since() const { return draining_since_; }

  // Buffers for use within one turn of the loop, so that connections need none of their own.
  struct Scratch {
    policy::Resolver resolver;
    std::string body;
    std::string header_lines;
    std::vector<std::string_view> header_values;
    http::DateHeader date;
  };
  [[nodiscard]] Scratch& scratch() { return scratch_; }

 private:
  friend class ServerThread;

  const config::Config& config_;
  std::shared_ptr<const policy::PolicySet> policies_;
  engine::Engine& engine_;
  ServerMetrics& metrics_;
  engine::ThreadMetrics& thread_metrics_;
  net::Loop loop_;
  engine::Worker worker_;
  IdentityFetcher* fetcher_ = nullptr;
  RefusalSync* refusals_ = nullptr;
  Scratch scratch_;
  bool shutting_down_ = false;
  Deadline draining_since_ = Deadline::max();
};

}  // namespace penstock::server
