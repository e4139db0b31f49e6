#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

namespace penstock::store::memory {

// An amount of the two things that the memory store can run out of.
struct Usage {
  std::int64_t keys = 0;
  std::int64_t bytes = 0;

  friend Usage operator+(Usage a, Usage b) { return {a.keys + b.keys, a.bytes + b.bytes}; }
  friend Usage operator-(Usage a, Usage b) { return {a.keys - b.keys, a.bytes - b.bytes}; }
  friend bool operator==(const Usage&, const Usage&) = default;
};

// Divides the store's room, so that a flood on one policy cannot stop another from counting. A policy has one
// account for its rate counters, and another for its holds and blocks. A quarter of the room is split evenly
// into the accounts' shares, which no other account can pin or evict. The rest goes to whoever asks.
// Thread-safe.
class Budget {
 public:
  class Tally {
   public:
    void add(Usage change);
    [[nodiscard]] Usage get() const {
      return {keys_.load(std::memory_order_relaxed), bytes_.load(std::memory_order_relaxed)};
    }

   private:
    std::atomic<std::int64_t> keys_ = 0;
    std::atomic<std::int64_t> bytes_ = 0;
  };

  struct alignas(64) Account {
    std::uint64_t id = 0;  // The id of its tables.
    Tally used;
    Tally pinned;  // The part that cannot be evicted.
  };

  explicit Budget(Usage cap) : cap_(cap) {}

  // Sets how many accounts have a share. With 0, none has.
  void set_shares(std::size_t accounts) {
    share_ = accounts == 0 ? 0 : reserved / static_cast<double>(accounts);
  }

  // Opens the account if need be. It lasts as long as the budget.
  Account& account(std::uint64_t id);

  void record(Account& account, Usage used, Usage pinned);

  [[nodiscard]] std::int64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool has_bytes_for(std::int64_t more) const {
    return more == 0 || bytes() + more <= cap_.bytes;
  }

  // Whether the account may pin this much more, and still leave every other account its share.
  [[nodiscard]] bool may_pin(const Account& account, Usage more) const;

  // The account that must give way to `asking`: the one with most to evict, among those that exceed their
  // share and are not smaller than an `asking` that exceeds its own.
  [[nodiscard]] const Account* choose_victim(const Account& asking, bool or_itself) const;

  // The part of the whole room that an amount takes, in keys or in bytes, whichever is more.
  [[nodiscard]] double fraction(Usage usage) const;

 private:
  static constexpr double reserved = 0.25;

  Usage cap_;
  std::atomic<double> share_ = 0;
  alignas(64) std::atomic<std::int64_t> bytes_ = 0;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Account> accounts_;
};

}  // namespace penstock::store::memory
