#pragma once

#include <functional>
#include <string>
#include <vector>

#include "net/loop.hpp"
#include "penstock/result.hpp"

namespace penstock::store::redis {

struct Context;
class Reply;
class Router;
class Session;

// Lets each instance keep one small report in Redis, and read the others'. The reports lie under a fixed set
// of numbered keys, so this needs only MGET and SETEX, which every check needs too. No decision depends on
// it.
class ReportExchange {
 public:
  static constexpr std::size_t max_instances = 128;
  static constexpr std::size_t max_report_bytes = 16 << 10;

  using OnRead = std::function<void(Result<std::vector<std::string>>)>;
  using OnFailure = std::function<void(std::string_view why)>;

  // The keys' hash tag is `topic`. A report lasts for `lifetime` after it was written.
  ReportExchange(net::Loop& loop, Context& context, Router& router, std::string topic, Micros lifetime,
                 OnFailure on_publish_failure);

  // Makes this the instance's report. Call it every few seconds, since a later call repairs what an outage or
  // a race for a key has undone. It writes only if Redis holds something else.
  void publish(std::string_view report);

  // Reads the other instances' reports, and calls back once, perhaps at once. Requires that no read is
  // running.
  void read(OnRead on_read);

 private:
  [[nodiscard]] std::string key(std::size_t number) const;
  [[nodiscard]] std::string describe(const Reply& error) const;
  void claim_key(std::size_t keys_left);
  void write(Session& session);
  void on_publish_error(const Reply& error);
  void read_from(std::size_t first);
  void finish_read(Result<std::vector<std::string>> result);

  Context& context_;
  Router& router_;
  std::string topic_;
  std::string lifetime_seconds_;
  OnFailure on_publish_failure_;
  std::string owner_line_;  // It starts this process's value.
  std::size_t own_key_;
  std::size_t keys_found_taken_ = 0;  // In a row.
  std::string value_;
  std::uint64_t publish_number_ = 0;  // These two tell the replies that are still wanted from late ones.
  std::uint64_t read_number_ = 0;
  OnRead on_read_;
  std::vector<std::string> reports_;
  net::Timer read_timer_;
};

}  // namespace penstock::store::redis
