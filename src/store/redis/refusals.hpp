#pragma once

#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <vector>

#include "base/crypto.hpp"
#include "store/bill.hpp"

namespace penstock::store::redis {

// Tells a thread that any thread of this process has charged a key since it last looked. Keys share
// counters, which only makes it look again sooner. Thread-safe.
class KeyVersions {
 public:
  void touch(std::string_view key) { counter(key).fetch_add(1, std::memory_order_relaxed); }
  [[nodiscard]] std::uint32_t of(std::string_view key) {
    return counter(key).load(std::memory_order_relaxed);
  }

 private:
  std::atomic<std::uint32_t>& counter(std::string_view key) {
    return counters_[std::hash<std::string_view>{}(key) % counters_.size()];
  }

  std::vector<std::atomic<std::uint32_t>> counters_ = std::vector<std::atomic<std::uint32_t>>(1 << 18);
};

// Refusals that Redis gave a moment ago. Others' charges can only prolong one, so repeating it is
// exact, and spares Redis a flood from clients that are over their limits. Not thread-safe.
class Refusals {
 public:
  static constexpr Micros longest = std::chrono::seconds{1};
  static constexpr std::size_t max_charges_held = 1 << 16;  // In each of two generations.

  explicit Refusals(KeyVersions& versions) : versions_(versions) {}

  // For a bill that Redis refused between `sent` and `received`.
  void remember(const Bill& bill, Deadline sent, Deadline received);

  // Answers `bill`, if one with the same keys, numbers and cost is still refused.
  bool answer(Bill& bill, Deadline now);

 private:
  struct Refusal {
    std::vector<Charge> charges;
    std::optional<Micros> max_delay;
    Deadline received;
    Deadline until;
    std::uint64_t version = 0;  // The sum over the keys that refused.
  };
  struct Low {
    std::size_t operator()(const Hash128& hash) const { return hash.low; }
  };
  using Generation = boost::unordered_flat_map<Hash128, Refusal, Low>;

  [[nodiscard]] Hash128 identify(const Bill& bill) const;
  std::uint64_t version_of(const Bill& bill, const std::vector<Charge>& judged);
  void age(Deadline now);

  KeyVersions& versions_;
  KeyedHasher hasher_;
  Generation young_;
  Generation old_;
  std::size_t young_charges_ = 0;
  Deadline born_;
};

}  // namespace penstock::store::redis
