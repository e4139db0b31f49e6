#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "algorithms/rule.hpp"
#include "base/crypto.hpp"

// The only code that builds or takes apart a stored key. docs/reference/formats.md has the layouts.
namespace penstock::store {

// The stored keys that one limit can need for one subject.
enum class KeyKind : std::uint8_t {
  counter,      // The algorithm's state.
  open_holds,   // For a limit with a block: the holds that are open on it.
  block,        // The ban, and the count of offences.
  hold_record,  // Shows that a hold is open. The limits of one policy and subject share it.
  last_reset,   // When the counter was last reset, so that older holds give nothing back.
};

inline constexpr std::size_t slot_count = 16384;

// The Redis Cluster slot of a key whose hash tag is `tag`. A key's subject is its hash tag.
std::uint16_t slot_of(std::string_view tag);

// A hash tag that lies in this slot.
std::string hash_tag_in(std::uint16_t slot);

// A stored key in two pieces, so that no buffer is needed to join them.
struct KeyText {
  std::string_view head;
  std::string_view tail{};

  friend bool operator==(const KeyText&, const KeyText&) = default;
};

// Names a hold by the hash of its ticket.
class HoldId {
 public:
  explicit HoldId(std::string_view ticket_bytes);

  // What tells the hold from others in a set of open holds: in memory, and on Redis.
  [[nodiscard]] std::uint64_t number() const { return number_; }
  [[nodiscard]] std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

  [[nodiscard]] std::string_view key_tail() const { return {key_tail_.data(), key_tail_.size()}; }

  friend bool operator==(const HoldId&, const HoldId&) = default;

 private:
  std::uint64_t number_ = 0;
  std::array<char, 12> bytes_{};
  std::array<char, 41> key_tail_{};
};

// A counter's key, `<policy>:{<subject>}:<limit>:...`, from which the limit's other keys follow.
class Key {
 public:
  // What follows the subject. It names the algorithm and the window, so that a change of either starts clean.
  static std::string suffix_for(std::string_view limit, const algorithms::Rule& rule);
  static std::string suffix_for_throttle(std::int64_t database);

  // `append_subject` gets the text so far, and must append no brace.
  template <typename AppendSubject>
  void build(std::string_view policy, AppendSubject append_subject, std::string_view suffix) {
    text_.clear();
    text_ += policy;
    text_ += ":{";
    subject_start_ = static_cast<std::uint32_t>(text_.size());
    append_subject(text_);
    subject_end_ = static_cast<std::uint32_t>(text_.size());
    text_ += suffix;
  }

  void assign(std::string_view policy, std::string_view subject, std::string_view suffix) {
    build(policy, [&](std::string& out) { out += subject; }, suffix);
  }

  // Takes a key from a ticket. Returns false if it has no subject.
  bool parse(std::string_view text);

  [[nodiscard]] std::string_view text() const { return text_; }
  [[nodiscard]] std::string_view policy() const { return text().substr(0, text_.find(':')); }
  [[nodiscard]] std::string_view subject() const {
    return text().substr(subject_start_, subject_end_ - subject_start_);
  }

  // The start that all limits of the policy share for this subject.
  [[nodiscard]] std::string_view subject_prefix() const { return text().substr(0, subject_end_ + 1); }

  // The start that all keys of the limit share for this subject, whatever their window.
  [[nodiscard]] std::string_view limit_prefix() const {
    return text().substr(0, text_.find(':', subject_end_ + 2) + 1);
  }

  [[nodiscard]] std::string_view limit_name() const {
    const std::string_view rest = text().substr(std::min<std::size_t>(subject_end_ + 2, text_.size()));
    return rest.substr(0, rest.find(':'));
  }

  [[nodiscard]] KeyText open_holds() const { return {limit_prefix(), "held:v1"}; }
  [[nodiscard]] KeyText block() const { return {limit_prefix(), "block:v1"}; }
  [[nodiscard]] KeyText last_reset() const { return {text(), ":reset"}; }
  [[nodiscard]] KeyText hold_record(const HoldId& hold) const { return {subject_prefix(), hold.key_tail()}; }

  friend bool operator==(const Key& a, const Key& b) { return a.text_ == b.text_; }

 private:
  std::string text_;
  std::uint32_t subject_start_ = 0;
  std::uint32_t subject_end_ = 0;
};

}  // namespace penstock::store
