#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "store/bill.hpp"
#include "store/redis/options.hpp"

namespace penstock::store::redis {

// A bill on its way to one server.
struct Task {
  Bill* bill = nullptr;  // Null once it has been answered.
  Deadline deadline;
  std::uint16_t slot = 0;
  std::uint8_t tries = 0;
  bool whole = true;    // It is a caller's check, not a part of one.
  bool alone = false;   // It shares a call with no other.
  bool asking = false;  // Its slot is moving to this server.
};

// One run of decide.lua or amend.lua, without the I/O: it packs tasks, and gives each its part of the reply.
class Call {
 public:
  // Keeps each run short, since Redis serves nobody else meanwhile.
  static constexpr std::size_t max_keys = 64;

  // A header of zeros: no keys and no steps, so the script only tells the time.
  static constexpr std::string_view empty_request{"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 20};

  enum class Outcome : std::uint8_t {
    decided,
    off_calendar,  // Redis's clock is outside the periods that were sent. Nothing was charged.
    damaged,       // A key holds something else. Nothing was charged.
    write_refused,
    garbled,  // The reply makes no sense, or disagrees with our own arithmetic.
  };

  struct Times {
    Instant now;                      // Our guess at Redis's clock.
    std::optional<Instant> deadline;  // On that clock.
  };

  void clear();

  // False if the task must go in another call. An empty call takes any.
  bool add(const Task& task);

  // Appends the command. Until then, no task's bill may change or go.
  void write(std::string& out, const Options& options, const Times& times);

  // Fills in the bills that still wait. `redis_now` and `steps` are from the reply. The result has an
  // entry for each task.
  std::span<const Outcome> read(Instant redis_now, std::string_view steps);

  [[nodiscard]] Purpose purpose() const { return purpose_; }
  [[nodiscard]] std::vector<Task>& tasks() { return tasks_; }

  Deadline sent_at;

 private:
  struct Key {
    std::string_view text;
    std::size_t hash;
    bool is_string;
    std::size_t last_step;
    std::uint8_t number;  // Its place in KEYS.
  };

  // The limits of one group of an exemplary bill.
  struct Shape {
    const Bill* bill;
    std::uint8_t group;
    std::uint8_t limits;
  };

  struct Step {
    std::uint8_t shape;
    std::uint8_t group;
    std::uint8_t limits;
    std::uint8_t repeats;
    bool shareable;         // Identical checks may join it.
    std::size_t first_key;  // In step_keys_.
    std::size_t first_task;
    std::size_t last_task;
  };

  [[nodiscard]] std::size_t find_key(std::string_view text, std::size_t hash) const;
  std::uint8_t shape_for(const Bill& bill, std::uint8_t group);
  bool join(const Bill& bill, std::span<const std::uint8_t> keys);
  void write_steps(Instant now);
  void write_amendment(Instant now);
  void read_step(const Step& step, Instant now, ByteReader& bytes);

  std::vector<Task> tasks_;
  std::vector<std::size_t> next_task_;  // By task: the next in its step.
  std::vector<Key> keys_;
  std::vector<Shape> shapes_;
  std::vector<Step> steps_;
  std::vector<std::uint8_t> step_keys_;
  std::vector<Outcome> outcomes_;
  std::vector<std::optional<algorithms::State>> states_;
  std::optional<Instant> time_;
  Purpose purpose_ = Purpose::charge;
  std::string request_;
};

}  // namespace penstock::store::redis
