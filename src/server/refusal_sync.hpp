#pragma once

#include <functional>
#include <memory>

#include "engine/worker.hpp"
#include "server/server_metrics.hpp"

namespace penstock::store::redis {
class ReportExchange;
}  // namespace penstock::store::redis

namespace penstock::server {

// Gathers the recent refusals of this instance's threads, and on Redis those of the other instances too.
// It publishes this instance's every two seconds while they change, and reads the others' only when asked to.
// It belongs to the first thread.
class RefusalSync {
 public:
  // Destroying a subscription cancels its callback.
  using Subscription = std::shared_ptr<const std::function<void()>>;

  struct View {
    engine::RefusalList list{};
    bool covers_fleet = false;
    std::size_t instances = 0;  // How many had refusals to report.
    std::string problem{};      // Why some of the others' reports could not be read, if they could not.
  };

  RefusalSync(net::Loop& loop, engine::Worker& worker, ServerMetrics& metrics);
  ~RefusalSync();

  // Calls `then` from the loop, once the copy of the others' reports is fresh, or could not be renewed.
  [[nodiscard]] Subscription refresh(std::function<void()> then);

  // These return the most refused and the latest of those that pass the filter.
  [[nodiscard]] engine::RefusalList of_this_instance(const engine::RefusalFilter& filter = {}) const;
  [[nodiscard]] View of_fleet(const engine::RefusalFilter& filter = {}) const;

 private:
  void publish();
  void on_read(const Result<std::vector<std::string>>& reports);
  void notify();

  ServerMetrics& metrics_;
  std::unique_ptr<store::redis::ReportExchange> exchange_;  // Null on the memory store.
  View others_;
  Deadline fresh_until_;
  bool is_reading_ = false;
  std::vector<Subscription::weak_type> waiting_;
  net::Timer publisher_;
  net::Timer notifier_;
};

}  // namespace penstock::server
