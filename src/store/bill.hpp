#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "algorithms/state.hpp"
#include "base/crypto.hpp"

namespace penstock::store {

inline constexpr std::size_t max_charges = 64;

enum class FailureMode : std::uint8_t { allow, deny, local };
inline constexpr std::array<std::string_view, 3> failure_mode_names{"allow", "deny", "local"};

enum class Failure : std::uint8_t {
  none,
  unavailable,  // Down, silent, full or refusing. The charge may have landed.
  overloaded,   // Answering, but we could not keep up. The charge may have landed.
};

// Why checks are degraded just now.
struct Trouble {
  Failure kind = Failure::unavailable;
  std::string why;
};

enum class Purpose : std::uint8_t {
  charge,
  refund,  // Takes back the charges, whose `seen` says when they were made.
  settle,  // Replaces each cost with the true one, if the hold's record is still there.
  reset,   // Removes the keys.
  credit,  // Takes each cost off what its key has used, down to nothing.
};

// What a settle finds on the slot that decides a hold which spans several.
enum class Sealed : std::uint8_t { no, alike, otherwise };

// A cost against one key. A limit that blocks is followed by its `held` and its `block`.
struct Charge {
  // The key, `<policy>:{<subject>}:<limit>:...`, lies in the bill's `text`.
  std::uint32_t key_offset = 0;
  std::uint32_t key_size = 0;
  std::string_view policy;  // Both names outlive the bill.
  std::string_view name;
  algorithms::Rule rule;
  std::int64_t cost = 1;
  // Group 0 is enforced. Each other group is one shadow policy.
  std::uint8_t group = 0;
  FailureMode on_store_error = FailureMode::allow;

  bool peek = false;                      // It must fit, but is not charged.
  bool fixed_cost = false;                // The check's cost does not apply.
  bool from_always = false;               // Its policy is one of `always`.
  bool from_other_route = false;          // A route other than the request's own brings it too.
  std::span<const Micros> block_steps{};  // For a block. They outlive the bill.
  Micros barred_for{};                    // How much longer an operator has blocked its subject.
  std::int64_t true_cost = 0;             // When settling.

  // Set by the store.
  Hash128 hash{};  // These two say where the key lies in memory.
  std::uint64_t table = 0;
  bool counted = false;      // The store read this key, so the rest has a meaning.
  bool fits = false;         // This key's own verdict.
  bool taken = false;        // It was charged, or would have been but for a dry run or a peek.
  bool starts = false;       // Likewise, this block was started.
  algorithms::State seen{};  // At the decision's time, before this charge.

  // The state as the decision leaves it.
  [[nodiscard]] algorithms::State after() const;
};

// The charges of one check, which a store takes all or nothing. Its keys are distinct. A bill is meant
// to be cleared and filled again, which allocates nothing.
struct Bill {
  std::vector<Charge> charges;
  std::string text;
  Purpose purpose = Purpose::charge;
  bool dry_run = false;
  // The caller only asks, so this is no traffic. A check that an operator has barred is a dry run without it.
  bool only_asks = false;
  bool holding = false;
  bool must_ask =
      false;  // A remembered refusal will not do: the caller's earlier bills are still on their way.
  bool foreseen = false;  // The memory store has already placed its keys.
  Hash128 hold_id;
  std::string ticket;
  std::int64_t seal = 0;  // For that slot's part of a settle: a number that stands for all its costs.
  std::optional<Micros> max_delay;
  std::optional<Deadline> answer_by;  // The caller's, which may cut the store's timeout short.
  std::optional<Instant> time;        // In place of the store's clock, for replays.

  Failure failure = Failure::none;
  std::optional<Deadline> decided_at;  // Set by a store whose answer takes time to arrive.
  Sealed sealed = Sealed::no;
  bool amended = false;  // A settle found its hold, or a reset a key.

  // Called when a store that could not answer at once has answered. Survives clear().
  std::function<void()> on_answer;

  // Called, if set, when only some charges failed and the others can still be taken back. It may count
  // the failed ones elsewhere, and judge again. Survives clear().
  std::function<void()> on_partial_failure;

  void clear();

  // Clears it, and takes all but the charges from another.
  void begin_part_of(const Bill& whole);

  // Appends a copy of one of another bill's charges.
  Charge& copy_charge(const Bill& from, const Charge& charge);

  [[nodiscard]] std::string_view key(const Charge& charge) const {
    return std::string_view(text).substr(charge.key_offset, charge.key_size);
  }

  // The part of the key between its braces.
  [[nodiscard]] std::string_view subject(const Charge& charge) const;

  [[nodiscard]] algorithms::Demand demand(const Charge& charge) const {
    return {.cost = charge.cost, .max_delay = max_delay};
  }

  // Sets `fits` and `taken` from the states seen, and returns whether the enforced charges all admit:
  // one that was not counted does unless it says `deny`. A shadow group is taken only if they do, and it was
  // counted whole and fits too.
  bool judge();

  // Whether a charge that has been judged changes its key, dry runs aside.
  [[nodiscard]] bool writes(const Charge& charge) const;

  // The index of the record that covers a charge: the one for its policy and subject.
  [[nodiscard]] std::size_t record_of(const Charge& charge) const;

  // Marks every charge as not counted.
  void fail(Failure why);
};

}  // namespace penstock::store
