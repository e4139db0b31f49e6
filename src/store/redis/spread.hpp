#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "store/redis/call.hpp"

namespace penstock::store::redis {

// Decides a bill whose keys cannot go in one call, without the I/O. It looks at every part first, so
// that most refusals charge nothing; then charges the parts one by one in slot order; and if one
// refuses after all, refunds the others. It never admits more than one call would.
class Spread {
 public:
  enum class Cut : std::uint8_t { by_slot, by_key };

  struct Hooks {
    // Returns false, with the bill failed and nothing called, if the task cannot be sent.
    std::function<bool(const Task&)> send;
    // Nothing refers to the spread any more. It must not be destroyed from within this call.
    std::function<void()> on_spent;
  };

  Spread(const Task& task, Cut cut, Hooks hooks);
  Spread(const Spread&) = delete;
  Spread& operator=(const Spread&) = delete;

  // Calls the bill's `on_answer`, perhaps at once.
  void start();

 private:
  struct Part {
    Bill bill;                         // Its charges, as an enforced bill of their own.
    std::vector<std::size_t> origins;  // Their places in the whole.
    std::uint8_t group = 0;
    std::uint16_t slot = 0;
    bool charged = false;
  };

  // Sends `parts`, and calls `then` when all have been answered.
  void send(const std::vector<Part*>& parts, Deadline deadline, void (Spread::*then)());
  void answered();

  void after_looking();
  void charge_next();
  void after_charging();
  void refund_the_refused();
  void after_sealing();
  void after_amending();

  // Copies what the parts saw into the whole, and judges it.
  void gather();

  Task task_;
  Cut cut_;
  Hooks hooks_;
  std::deque<Part> parts_;
  std::vector<Part*> order_;
  Part* charging_ = nullptr;
  std::size_t unanswered_ = 0;
  void (Spread::*then_)() = nullptr;
};

}  // namespace penstock::store::redis
