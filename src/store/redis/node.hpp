#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "store/redis/call.hpp"
#include "store/redis/session.hpp"

namespace penstock::store::redis {

// One thread's queue for one server. Checks that arrive while a call is in flight leave together. Each
// task is answered once, by its deadline, and one that may have been charged is never sent again.
class Node {
 public:
  static constexpr std::size_t max_queued = 8192;
  static constexpr std::size_t max_in_flight = 1024;  // Tasks.

  class Owner {
   public:
    // The task was not run: the server said MOVED, ASK or TRYAGAIN. The owner must see it answered.
    virtual void redirect(Task task, std::string_view error, const Node& from) = 0;
    // The server is gone, or no longer serves what it did.
    virtual void doubt() = 0;

   protected:
    ~Owner() = default;
  };

  Node(net::Loop& loop, Context& context, Local& local, Owner& owner, std::string name);

  // Returns false, with the bill failed and nothing called, if the task cannot wait here.
  bool enqueue(const Task& task);

  [[nodiscard]] bool idle() const { return queue_.empty() && calls_.empty(); }
  // It is down, or owes a reply that is overdue. With a long timeout the breaker opens much later.
  [[nodiscard]] bool in_doubt() const;
  [[nodiscard]] Session& session() { return session_; }
  [[nodiscard]] const Session& session() const { return session_; }

 private:
  [[nodiscard]] Deadline flush_due() const;
  void flush();
  void send(std::unique_ptr<Call> call, Deadline now);
  void on_reply(const Reply& reply);
  void note_refusal(const Call& call, const std::string& why);
  void on_error(Call& call, std::string_view error);
  void on_steps(Call& call, const Reply& reply, Instant redis_now);
  void on_decided(const Task& task, Deadline sent, Instant redis_now);
  void retry(Task task);
  void on_lost();
  void expire();

  Context& context_;
  Local& local_;
  Owner& owner_;
  Session session_;
  std::deque<Task> queue_;
  std::deque<std::unique_ptr<Call>> calls_;  // In flight, oldest first.
  std::vector<std::unique_ptr<Call>> spare_calls_;
  std::size_t in_flight_ = 0;
  Deadline last_slow_reply_;
  Deadline scripts_loaded_;
  net::Timer flush_timer_;
  net::Timer flush_soon_;
  net::Timer expiry_timer_;
  net::Timer second_look_;
  net::Timer expire_soon_;
};

// Fails the task's bill, unless it has been answered, and calls it back.
void give_up(Task& task, Failure why);

}  // namespace penstock::store::redis
