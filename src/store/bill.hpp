#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "algorithms/state.hpp"

namespace penstock::store {

inline constexpr std::size_t max_charges = 64;

enum class FailureMode : std::uint8_t { allow, deny, local };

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

// A cost against one key.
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

  // Set by the store.
  bool counted = false;      // The store read this key, so the rest has a meaning.
  bool fits = false;         // This limit's own verdict.
  bool taken = false;        // It was charged, or would have been but for a dry run.
  algorithms::State seen{};  // At the decision's time, before this charge.
};

// The charges of one check, which a store takes all or nothing. Its keys are distinct. A bill is meant
// to be cleared and filled again, which allocates nothing.
struct Bill {
  std::vector<Charge> charges;
  std::string text;
  bool dry_run = false;
  std::optional<Micros> max_delay;
  std::optional<Instant> time;  // In place of the store's clock, for replays.

  Failure failure = Failure::none;
  std::optional<Deadline> decided_at;  // Set by a store whose answer takes time to arrive.

  // Called when a store that could not answer at once has answered. Survives clear().
  std::function<void()> on_answer;

  // Called, if set, when only some charges failed and the others can still be taken back. It may count
  // the failed ones elsewhere, and judge again. Survives clear().
  std::function<void()> on_partial_failure;

  void clear();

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

  // Marks every charge as not counted.
  void fail(Failure why);
};

}  // namespace penstock::store
