#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "algorithms/block.hpp"
#include "algorithms/definition.hpp"
#include "store/key.hpp"
#include "store/provenance.hpp"

// What a store is asked to do. A store reads these types and never changes them.
namespace penstock::store {

// The most stored keys that one Charge may use. A Settle or a Reset may add each counter's last reset.
inline constexpr std::size_t max_keys = 64;
inline constexpr std::size_t max_update_keys = 2 * max_keys;

enum class FailureMode : std::uint8_t { allow, deny, local };
inline constexpr std::array<std::string_view, 3> failure_mode_names{"allow", "deny", "local"};

// The policy of the limits that come with a check.
inline constexpr std::string_view inline_policy = "@inline";

// Stores are numbered in the order in which a check asks them. The named Redis stores follow these two.
using StoreId = std::uint8_t;
inline constexpr StoreId process_store = 0;  // This process's memory, beside a default store on Redis.
inline constexpr StoreId default_store = 1;

// The percentages of a count whose crossing makes an event. Unused places hold 0.
using Percentages = std::array<std::uint16_t, 8>;

// Where a limit's cost came from. Stores ignore this; it decides what a settle may do to the cost.
struct CostSource {
  bool is_fixed = false;          // The limit has a cost of its own.
  bool from_always = false;       // Its policy is one of `always`.
  bool from_other_route = false;  // A route other than the request's own also brings it.
};

// A limit request without its key.
struct LimitTerms {
  std::string_view policy{};  // Both names are for reports, and belong to the policy set.
  std::string_view name{};
  std::string_view unit{};  // Empty for requests. It belongs to the policy set too, and stores ignore it.
  algorithms::Rule rule{};
  std::int64_t cost = 1;
  // 0 means enforced. Limits that share another number form one shadow policy, which refuses nothing.
  std::uint8_t shadow_group = 0;
  FailureMode on_store_error = FailureMode::allow;
  bool peek = false;  // The cost must fit, but is not charged.
  StoreId store = default_store;
  CostSource cost_source{};
  Percentages notify{};
  std::optional<KeyKind> only_key{};  // If set, the limit's other keys are left alone.
  std::optional<algorithms::BlockRule> block{};
  Micros operator_block{};  // How much longer an operator has blocked the subject.

  std::int64_t true_cost = 0;         // For a Settle: what replaces `cost`.
  algorithms::State before_charge{};  // For a Refund: the state that the charge found.
  bool was_counted_locally = false;   // For a Refund: the charge fell back to this process.

  [[nodiscard]] bool enforced() const { return shadow_group == 0; }
  [[nodiscard]] bool notifies() const { return notify.front() != 0; }

  // What an admitted Charge takes. An amount of 0 still needs room for 1.
  [[nodiscard]] std::int64_t amount() const { return peek ? 0 : cost; }
  void set_amount(std::int64_t new_amount) {
    peek = new_amount == 0;
    cost = std::max<std::int64_t>(new_amount, 1);
  }
};

// One limit's part in a transaction.
struct LimitRequest : LimitTerms {
  Key key;
  Provenance provenance;

  // Takes over the operator's block of another request on the same key, if that one lasts longer.
  void take_longer_block(const LimitRequest& other) {
    if (other.operator_block > operator_block) {
      operator_block = other.operator_block;
      provenance.blocked_on = other.provenance.blocked_on;
    }
  }
};

// A list that keeps the buffers of removed limits, so that filling it again allocates nothing.
class LimitList {
 public:
  // The new limit's key is left over from earlier use, and must be set.
  LimitRequest& add(const LimitTerms& terms) {
    if (size_ == limits_.size()) {
      limits_.emplace_back();
    }
    static_cast<LimitTerms&>(limits_[size_]) = terms;
    limits_[size_].provenance.clear();
    return limits_[size_++];
  }

  LimitRequest& add_copy(const LimitRequest& limit) {
    LimitRequest& copy = add(limit);
    copy.key = limit.key;
    copy.provenance = limit.provenance;
    return copy;
  }

  void truncate(std::size_t size) { size_ = size; }
  void erase(std::size_t index) {
    std::rotate(begin() + index, begin() + index + 1, end());
    --size_;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  LimitRequest& operator[](std::size_t index) { return limits_[index]; }
  const LimitRequest& operator[](std::size_t index) const { return limits_[index]; }
  LimitRequest* begin() { return limits_.data(); }
  LimitRequest* end() { return limits_.data() + size_; }
  [[nodiscard]] const LimitRequest* begin() const { return limits_.data(); }
  [[nodiscard]] const LimitRequest* end() const { return limits_.data() + size_; }

 private:
  std::vector<LimitRequest> limits_;
  std::size_t size_ = 0;
};

// Charges every limit or none. With a hold, it also opens that hold.
struct Charge {
  bool dry_run = false;
  bool skip_cache = false;  // Set while the caller's earlier transactions are in flight, to keep their order.
  std::optional<Micros> max_delay{};
  // Charges every limit whether or not the cost fits, up to its ceiling on debt, and starts no block. It has
  // no hold and only rate limits.
  bool force = false;
  std::string_view skipped_policy{};  // A policy that left a limit out, under `fallback: skip`.
};

// Replaces each limit's cost with its true cost and closes the hold, if that is still open. A limit that was
// reset since the hold was opened gets nothing back.
struct Settle {
  // A settle over several Cluster slots commits on one first. This number stands for the true costs, and
  // stays in that slot's hold record, so that a retry can be told from a settle with other costs. 0 means
  // none.
  std::int64_t commit_token = 0;
};

// Takes back a charge that was just made, along with its hold.
struct Refund {};

// Takes each cost off what its limit has used, down to nothing.
struct Credit {};

// Removes the keys, and leaves the time beside each counter that a hold could still lower.
struct Reset {};

// An amount that is owed back to the sliding log's entry of this time.
struct LogRefund {
  Instant at;
  std::int64_t amount;
};

// Does a bounded part of the work that a store left in Outcome::unfinished, for one sliding log. The refunds
// are in order of time.
struct ResumeRefunds {
  std::span<const LogRefund> refunds;
};

// Makes the hold last its length from now, if it is still open. A slot that has run out is taken again, even
// past the limit, since its work still runs.
struct Renew {
  // Redis takes the enforced slots even if it has no record of the hold. The caller knows that the work runs.
  bool retakes_slots = false;
};

using Operation = std::variant<Charge, Settle, Refund, Credit, Reset, ResumeRefunds, Renew>;

// How long after a reset an older hold could still lower a counter with this rule.
Micros reset_lifetime(const algorithms::Rule& rule);

struct Hold {
  HoldId id;
  Micros length;
  // Its slots run out this long before its record does. Every operation on one hold must give the same grace.
  Micros grace{};
  bool is_split = false;  // Fallback counts a part of it in memory, and Redis may have another part.

  [[nodiscard]] Micros slot_length() const { return length - grace; }

  // How long the hold's charge can explain a refusal by a limit with this rule.
  [[nodiscard]] Micros counts_for(const algorithms::Rule& rule) const {
    return std::min(length, of(rule).charge_lifetime(rule));
  }
};

// One operation on several limits, whose keys are distinct.
struct Transaction {
  Operation operation;
  LimitList limits;
  std::optional<Hold> hold;
  std::optional<Instant> time;       // Replaces the store's clock, for replays and tests.
  std::optional<Deadline> deadline;  // The caller's, which may cut the store's timeout short.
  bool is_part = false;              // A layer made it for a larger transaction, and set its deadline.

  // Makes this an empty Charge.
  void clear();

  // Makes this a copy of another, without the limits.
  void start_from(const Transaction& other);

  // Turns a Charge into the Settle of its hold, with each true cost equal to what was charged. A limit that
  // was only peeked at gets the cost 0.
  void settle_as_charged();

  // Sets the hold. The window of a concurrency limit becomes the length of its slots.
  void set_hold(const Hold& new_hold);

  template <typename Kind>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<Kind>(operation);
  }

  // These require a Charge.
  Charge& charge() { return std::get<Charge>(operation); }
  [[nodiscard]] const Charge& charge() const { return std::get<Charge>(operation); }
  [[nodiscard]] algorithms::Demand demand(const LimitRequest& limit) const {
    return {.cost = limit.cost, .max_delay = charge().max_delay};
  }

  // When the answer is due from a store that has this timeout.
  [[nodiscard]] Deadline due(Micros timeout) const;

  // The first limit with the same policy and subject. It stands for the hold record that they share.
  [[nodiscard]] std::size_t record_owner(std::size_t index) const;

  // Whether its keys lie in more than one Cluster slot.
  [[nodiscard]] bool spans_slots() const;

  // Whether the operation reads or writes this key of the limit at `index`.
  [[nodiscard]] bool uses(std::size_t index, KeyKind kind) const;
  [[nodiscard]] KeyText key_text(std::size_t index, KeyKind kind) const;
  [[nodiscard]] std::size_t key_count() const;

  // Calls `visit(index, kind)` for each key that the operation uses. A limit's counter comes first,
  // and its hold's record last.
  template <typename Visit>
  void for_each_key(Visit visit) const {
    for (std::size_t i = 0; i < limits.size(); ++i) {
      if (!hold && !limits[i].block && !limits[i].only_key && !is<Reset>()) {
        visit(i, KeyKind::counter);
        continue;
      }
      for (const KeyKind kind : {KeyKind::counter, KeyKind::last_reset, KeyKind::open_holds, KeyKind::block,
                                 KeyKind::hold_record}) {
        if (uses(i, kind)) {
          visit(i, kind);
        }
      }
    }
  }
};

}  // namespace penstock::store
