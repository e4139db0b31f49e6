#pragma once

#include <algorithm>
#include <span>

#include "base/bytes.hpp"

// A limit with a block bans a subject for a while once it has refused that subject.
namespace penstock::algorithms {

struct BlockRule {
  std::span<const Micros> steps;  // The length of the first ban, of the second, and so on.
  Micros forget_after;            // After this long without a ban, the steps start again.
};

// A ban and its history. The record of an open hold is stored in the same layout, and lasts until `until`.
struct BlockState {
  static constexpr char value_letter = 'm';

  Instant at{};
  Instant until{};
  std::int64_t offences = 0;

  [[nodiscard]] Micros time_left() const { return std::max(until - at, Micros::zero()); }

  [[nodiscard]] BlockState advanced_to(Instant now) const { return {std::max(at, now), until, offences}; }

  [[nodiscard]] BlockState after_offence(const BlockRule& rule) const {
    const std::int64_t earlier = at < until + rule.forget_after ? offences : 0;
    const std::int64_t step = std::min<std::int64_t>(earlier + 1, std::ssize(rule.steps));
    return {.at = at, .until = at + rule.steps[static_cast<std::size_t>(step - 1)], .offences = step};
  }

  void encode(std::string& out) const {
    append_instant(out, at);
    append_big_endian(out, offences, 7);
    append_instant(out, until);
  }

  static BlockState decode(ByteReader& bytes) {
    BlockState state{.at = bytes.instant(), .offences = bytes.big_endian(7)};
    state.until = bytes.instant();
    return state;
  }
};

}  // namespace penstock::algorithms
