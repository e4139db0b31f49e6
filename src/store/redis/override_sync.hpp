#pragma once

#include <array>
#include <list>
#include <set>

#include "store/changes.hpp"
#include "store/redis/topology/router.hpp"

namespace penstock::store::redis {

// Polls Redis twice a second for changes to the live overrides. During an outage the replica stays as it was.
class OverrideSync {
 public:
  using OnWritten = std::function<void(const std::optional<Error>&)>;

  OverrideSync(net::Loop& loop, Context& context, Router& router, Replica replica);

  // Calls back once, within a few seconds, and on success after the replica has the changes.
  void write(std::vector<Change> changes, OnWritten on_written);

  // Whether the first read has succeeded or failed.
  [[nodiscard]] bool has_tried() const { return has_tried_; }

  // This rises while a reading makes progress.
  [[nodiscard]] std::uint64_t replies_read() const { return replies_read_; }

 private:
  static constexpr std::int64_t no_table = 0;
  static constexpr std::int64_t unknown_epoch = -1;

  struct Write {
    std::uint64_t number;
    std::vector<Change> changes;
    OnWritten on_written;
    Deadline deadline;
    bool sent = false;
  };

  // The session of the table's server, if it is ready.
  Session* session();
  void run_script(Session& session, const std::vector<std::string>& arguments,
                  RedisConnection::OnReply on_reply);
  // Returns whether asking again may help.
  bool on_error(Session& session, std::string_view error);

  void tick();
  void read();
  void apply(const Change& change);
  void finish_reading();
  // Removes a slice of the replica's entries that a full reading did not confirm.
  void sweep();
  void on_page(const Reply& reply);
  void send(Write& write);
  void finish(std::uint64_t number, const std::optional<Error>& error);

  Context& context_;
  Router& router_;
  Replica replica_;
  std::array<std::string, 3> keys_;
  std::int64_t epoch_ = no_table;  // When the table was made, which tells it from one that replaced it.
  std::int64_t seen_ = 0;
  bool is_reading_all_ = false;
  // While a replica that had entries is renewed: the ids that Redis has shown, and that the sweep has yet to
  // meet.
  std::optional<std::set<std::string>> confirmed_;
  std::string swept_until_;
  Deadline reading_until_;  // When a reading that got no reply is given up.
  bool has_tried_ = false;
  std::uint64_t replies_read_ = 0;
  std::list<Write> writes_;
  std::uint64_t writes_made_ = 0;
  net::Timer timer_;
  net::Timer sweeper_;
};

}  // namespace penstock::store::redis
