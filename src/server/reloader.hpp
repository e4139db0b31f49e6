#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "config/config.hpp"
#include "server/server_metrics.hpp"

namespace penstock::server {

// Reads the policy file anew, given the policy set in force. It lists every file that it read or looked for.
using Load = std::function<Result<config::Config>(std::shared_ptr<const policy::PolicySet> previous,
                                                  std::vector<config::FileStamp>& files)>;

// Reloads on request, and when the policy file or one that it names has changed and then stood still.
// It works on a thread of its own, since a large file takes a while.
class Reloader {
 public:
  using OnLoaded = std::function<void(const std::shared_ptr<const policy::PolicySet>&)>;

  Reloader(const config::Config& running, ServerMetrics& metrics, Load load, OnLoaded on_loaded);

  // Asks for a reload. Thread-safe.
  void request();

 private:
  void watch(const std::stop_token& stop);
  void reload();

  ServerMetrics& metrics_;
  Load load_;
  OnLoaded on_loaded_;
  std::shared_ptr<const policy::PolicySet> policies_;
  std::uint64_t settings_hash_;
  std::vector<config::FileStamp> files_;
  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool requested_ = false;
  std::jthread thread_;
};

}  // namespace penstock::server
