#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "penstock/decision.hpp"
#include "penstock/result.hpp"

namespace penstock {

// An HTTP request, for the policy file's routes to match.
struct Request {
  std::string method{};
  std::string path{};
  std::string host{};
};

// One question to the limiter. Give `policies` or `request`, not both.
struct Check {
  std::vector<std::string> policies{};
  std::optional<Request> request{};
  std::vector<std::pair<std::string, std::string>> attributes{};
  std::optional<std::int64_t> cost{};  // Default: the route's, or 1.
  bool dry_run = false;
  std::optional<std::chrono::microseconds> max_delay{};  // Default: any.
  std::optional<std::chrono::microseconds> hold{};       // How long the cost can still be settled.
};

struct LimiterOptions {
  // Replaces the policy file's `store.url`.
  std::optional<std::string> store{};
  // Replaces the memory store's clock. It is called under a lock, from any thread. Redis keeps its own.
  std::function<std::chrono::system_clock::time_point()> clock{};
};

// The engine of `penstock serve`, inside your process. Thread-safe. On Redis it owns one I/O thread.
class Limiter {
 public:
  static Result<Limiter> from_file(const std::string& path, const LimiterOptions& options = {});
  static Result<Limiter> from_yaml(const std::string& text, const LimiterOptions& options = {});

  Limiter(Limiter&& other) noexcept;
  Limiter& operator=(Limiter&& other) noexcept;
  ~Limiter();

  // Blocks for about `store.timeout` at most. A refusal and a store failure are both decisions; an
  // error means that the check was malformed, and that nothing was charged.
  [[nodiscard]] Result<Decision> check(const Check& check) const;

  // Replaces a hold's cost with the true one, and frees its slots. 0 cancels, and no cost keeps the one
  // that was charged. False if it was settled before, or ran out. After an error it may be tried again.
  [[nodiscard]] Result<bool> settle(const std::string& ticket, std::optional<std::int64_t> cost = {}) const;

 private:
  class Impl;
  explicit Limiter(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace penstock
