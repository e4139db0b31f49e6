#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace penstock {

constexpr char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + ('a' - 'A')) : c; }
constexpr char to_upper(char c) { return c >= 'a' && c <= 'z' ? static_cast<char>(c - ('a' - 'A')) : c; }
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return to_lower(c) >= 'a' && to_lower(c) <= 'z'; }
constexpr bool is_control(char c) { return static_cast<unsigned char>(c) < 0x20 || c == 0x7f; }

constexpr bool equal_ignoring_case(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) {
    return false;
  }
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i] && to_lower(a[i]) != to_lower(b[i])) {
      return false;
    }
  }
  return true;
}

// Whether `text` is one or more ASCII letters, digits and `marks`.
bool is_word(std::string_view text, std::string_view marks);

// Turns each lone CR into LF.
std::string with_line_feeds(std::string text);

std::string lowered(std::string_view text);

// Drops ASCII white space from both ends.
constexpr std::string_view trim(std::string_view text) {
  const auto blank = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && blank(text.front())) {
    text.remove_prefix(1);
  }
  while (!text.empty() && blank(text.back())) {
    text.remove_suffix(1);
  }
  return text;
}

// Returns what precedes the first `separator`, and leaves what follows it in `text`.
constexpr std::string_view take_until(std::string_view& text, char separator) {
  const std::size_t at = text.find(separator);
  const std::string_view head = text.substr(0, at);
  text.remove_prefix(at == std::string_view::npos ? text.size() : at + 1);
  return head;
}

// Returns what follows the last `separator`, and leaves what precedes it in `text`.
std::string_view take_last(std::string_view& text, char separator);

// Digits only: no sign, no spaces.
std::optional<std::int64_t> parse_digits(std::string_view text);

inline void append_number(std::string& out, std::int64_t number) {
  if (number >= 0 && number < 10) {
    out += static_cast<char>('0' + number);
    return;
  }
  std::array<char, 20> digits;
  out.append(digits.data(), static_cast<std::size_t>(std::to_chars(digits.begin(), digits.end(), number).ptr -
                                                     digits.data()));
}

// 1234567 as "1,234,567".
std::string with_commas(std::int64_t number);

// Appends `text`, with %XX in place of each byte for which `needs_escape` holds.
void append_percent_encoded(std::string& out, std::string_view text, bool (*needs_escape)(char));

// Decodes once. A malformed escape stays as it is.
void append_percent_decoded(std::string& out, std::string_view text);

// Whether every byte lies in an ASCII range, its ends included. It looks at eight at a time.
inline bool all_between(std::string_view text, char least, char most) {
  constexpr std::uint64_t ones = 0x0101010101010101;
  const auto strays = [&](std::size_t at) {
    std::uint64_t bytes = 0;
    std::memcpy(&bytes, &text[at], sizeof bytes);
    const std::uint64_t below = ~(bytes + ones * static_cast<std::uint64_t>(128 - least));
    const std::uint64_t above = bytes + ones * static_cast<std::uint64_t>(127 - most);
    return (bytes | below | above) & ones * 128;
  };
  if (text.size() < 8) {
    return std::ranges::all_of(text, [&](char c) { return c >= least && c <= most; });
  }
  std::uint64_t found = strays(text.size() - 8);
  for (std::size_t at = 0; at + 8 < text.size(); at += 8) {
    found |= strays(at);
  }
  return found == 0;
}

inline bool is_ascii(std::string_view text) { return all_between(text, 0, 127); }

// The length of the well-formed UTF-8 character that starts `text`, or 0.
std::size_t utf8_length(std::string_view text);
bool is_utf8(std::string_view text);

// Unicode case folding, composed. Text that is not UTF-8 has its ASCII letters folded.
void fold_case(std::string& text);

// Drops Unicode white space, and NUL, from both ends.
std::string_view trim_unicode(std::string_view text);

// Truncates untrusted text, and writes control and invalid bytes as \xNN.
std::string printable(std::string_view text, std::size_t max_bytes = 1024);

// Like printable(), but shorter and in quotes.
std::string quote(std::string_view text);

// JSON with the characters escaped that could steer a terminal or end a line.
std::string printable_json(std::string_view json);

// In quotes, escaped. Bytes that are not UTF-8 become U+FFFD.
void append_json_string(std::string& out, std::string_view text);

// The choice that `word` is most likely a misspelling of, or nothing.
std::string_view nearest_word(std::string_view word, std::span<const std::string_view> choices);

// "did you mean 'x'?" if a choice is close to `word`, else "use one of: ...".
std::string suggest(std::string_view word, std::span<const std::string_view> choices);

}  // namespace penstock
