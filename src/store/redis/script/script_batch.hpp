#pragma once

#include <span>
#include <string>
#include <vector>

#include "store/redis/options.hpp"
#include "store/store.hpp"

namespace penstock::store::redis {

// A transaction on its way to one server.
struct Task {
  Completion completion;  // Empty once it has been answered.
  Deadline deadline{};
  std::uint16_t slot = 0;
  std::uint8_t tries = 0;
  bool alone = false;   // It must not share a batch.
  bool asking = false;  // Its slot is moving to this server, so ASKING goes first.
  bool awaits_reply = false;

  std::optional<std::size_t> damaged{};  // The limit whose key was found to hold a foreign value.

  // Does nothing if the task has been answered.
  void fail(StoreFailure why);
};

// One run of decide.lua, decide_plain.lua or update.lua, without the I/O. It packs tasks into a request, and
// gives each its part of the reply. Charges share a batch; any other operation has its own.
class ScriptBatch {
 public:
  // A header of zeros. It has no keys and no steps, so the script only tells the time.
  static constexpr std::string_view empty_request{"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 26};

  // The most checks that share a step. A byte of the reply that is higher is a Status.
  static constexpr std::int64_t max_repeats = 250;

  enum class Status : std::uint8_t {
    decided = 0,
    damaged = 251,  // A key holds something else. Nothing was charged.
    write_refused = 252,
    off_calendar = 253,  // Redis's clock is outside the periods that were sent. Nothing was charged.
    garbled = 254,       // The reply makes no sense, or disagrees with our own arithmetic.
  };

  struct Times {
    Instant now;                      // Our estimate of Redis's clock.
    std::optional<Instant> deadline;  // On that clock.
  };

  void clear();

  // Takes the task, or returns false if it must go in another batch. An empty batch takes any.
  bool add(Task& task);

  // Appends the command. No task may be answered between add() and this.
  void write(std::string& out, const Options& options, const Times& times);

  // Fills in the outcomes of the tasks that still wait, and returns a status for each task.
  std::span<const Status> read(Instant redis_now, std::string_view steps);

  [[nodiscard]] bool charges() const { return charges_; }
  [[nodiscard]] std::vector<Task>& tasks() { return tasks_; }

  Deadline sent_at;

 private:
  struct BatchKey {
    KeyText text;
    std::size_t hash;
    bool is_string;
    std::size_t last_step = 0;
    std::uint8_t number = 0;  // Its place in KEYS.
  };

  // The numbers of one shadow group, or of the enforced limits. Checks with equal numbers share a shape.
  struct Shape {
    const Transaction* example;
    std::uint8_t group;
    std::uint8_t key_count;
  };

  // One shape on one set of keys, for one check or a run of identical ones.
  struct Step {
    std::uint8_t shape;
    std::uint8_t group;
    std::uint8_t key_count;
    std::uint8_t repeats;
    bool shareable;         // Identical checks may join it.
    std::size_t first_key;  // An index into step_keys_.
    std::size_t first_task;
    std::size_t last_task;
  };

  // A value from the reply. The letter is 0 if the key was absent.
  struct StoredValue {
    char letter = 0;
    algorithms::State state{};
  };

  std::uint8_t index_of(const KeyText& text, bool is_string);
  std::uint8_t shape_for(const Transaction& transaction, std::uint8_t group);
  bool join(const Transaction& transaction, std::span<const std::uint8_t> keys);
  void add_steps(const Transaction& transaction, std::span<const std::uint8_t> keys, bool shareable);
  void write_limits(const Shape& shape, Instant now);
  void write_steps(Instant now);
  void write_update(Instant now);
  void read_update(ByteReader& bytes);
  void read_step(const Step& step, Instant now, ByteReader& bytes);
  bool read_values(std::size_t count, ByteReader& bytes);
  [[nodiscard]] std::optional<bool> fill_in(const Completion& completion, std::uint8_t group, Instant now,
                                            std::int64_t checks_ahead) const;

  std::vector<Task> tasks_;
  std::vector<std::size_t> next_task_;  // For each task, the next in its step.
  std::vector<BatchKey> keys_;
  std::vector<Shape> shapes_;
  std::vector<Step> steps_;
  std::vector<std::uint8_t> step_keys_;
  std::vector<Status> statuses_;
  std::vector<StoredValue> values_;
  std::optional<Instant> time_;
  bool charges_ = true;
  bool is_plain_ = true;  // Every check so far is one that decide_plain.lua takes.
  std::string request_;
};

}  // namespace penstock::store::redis
