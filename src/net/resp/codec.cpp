#include "net/resp/codec.hpp"

#include <cstring>

#include "base/text.hpp"

namespace penstock::net::resp {
namespace {

constexpr Parsed too_large{.error = "the command is over 64 KiB, or has over 1,024 words"};
constexpr std::size_t max_digits = 9;

// Reads `<mark><digits>\r\n` at `at`, and moves past it. Otherwise it returns false, and says why in
// `failure`.
bool parse_any_length(std::string_view bytes, std::size_t& at, char mark, std::size_t& length,
                      Parsed& failure) {
  if (at < bytes.size() && bytes[at] != mark) {
    failure.error = "expected '$'";
    return false;
  }
  std::size_t end = at + 1;
  for (length = 0; end < bytes.size() && is_digit(bytes[end]) && end - at <= max_digits; ++end) {
    length = 10 * length + static_cast<std::size_t>(bytes[end] - '0');
  }
  if (end >= bytes.size() || (bytes[end] == '\r' && end + 1 == bytes.size())) {
    return false;
  }
  if (end == at + 1 || bytes[end] != '\r' || bytes[end + 1] != '\n') {
    failure.error = mark == '*' ? "invalid multibulk length" : "invalid bulk length";
    return false;
  }
  at = end + 2;
  return true;
}

bool ends_line(const char* bytes) { return std::memcmp(bytes, "\r\n", 2) == 0; }

// Like parse_any_length(), with a fast path for one or two digits.
inline bool parse_length(std::string_view bytes, std::size_t& at, char mark, std::size_t& length,
                         Parsed& failure) {
  if (at + 5 <= bytes.size() && bytes[at] == mark && is_digit(bytes[at + 1])) {
    length = static_cast<std::size_t>(bytes[at + 1] - '0');
    if (ends_line(&bytes[at + 2])) {
      at += 4;
      return true;
    }
    if (is_digit(bytes[at + 2]) && ends_line(&bytes[at + 3])) {
      length = 10 * length + static_cast<std::size_t>(bytes[at + 2] - '0');
      at += 5;
      return true;
    }
  }
  return parse_any_length(bytes, at, mark, length, failure);
}

Parsed parse_array(std::string_view bytes, Words& words) {
  Parsed failure;
  std::size_t at = 0;
  std::size_t count = 0;
  if (!parse_length(bytes, at, '*', count, failure)) {
    return failure;
  }
  if (count > max_words) {
    return too_large;
  }
  for (std::size_t length = 0; count > 0; --count, at += length + 2) {
    if (!parse_length(bytes, at, '$', length, failure)) {
      return failure;
    }
    if (at + length + 2 > bytes.size()) {
      return at + length + 2 > max_command_bytes ? too_large : Parsed{};
    }
    if (!ends_line(&bytes[at + length])) {
      return {.error = "a word is longer than its length says"};
    }
    words.emplace_back(&bytes[at], length);
  }
  return {.size = at};
}

Parsed parse_line(std::string_view bytes, Words& words) {
  const std::size_t end = bytes.find('\n');
  if (end == std::string_view::npos) {
    return {};
  }
  for (std::string_view line = trim(bytes.substr(0, end)); !line.empty(); line = trim(line)) {
    if (line.front() == '"' || line.front() == '\'') {
      return {.error = "quotes are not read in an inline command; send an array"};
    }
    words.push_back(line.substr(0, line.find_first_of(" \t")));
    line.remove_prefix(words.back().size());
  }
  return words.size() > max_words ? too_large : Parsed{.size = end + 1};
}

void append_line(std::string& out, char mark, std::int64_t number) {
  out += mark;
  append_number(out, number);
  out += "\r\n";
}

}  // namespace

Parsed parse_command(std::string_view bytes, Words& words) {
  words.clear();
  bytes = bytes.substr(0, max_command_bytes);
  const Parsed parsed = bytes.starts_with('*') ? parse_array(bytes, words) : parse_line(bytes, words);
  return parsed.size == 0 && parsed.error.empty() && bytes.size() == max_command_bytes ? too_large : parsed;
}

void append_integer(std::string& out, std::int64_t number) { append_line(out, ':', number); }

void append_bulk(std::string& out, std::string_view text) { append_joined_bulk(out, {text}); }

void append_joined_bulk(std::string& out, std::initializer_list<std::string_view> pieces) {
  std::int64_t size = 0;
  for (const std::string_view piece : pieces) {
    size += std::ssize(piece);
  }
  append_line(out, '$', size);
  for (const std::string_view piece : pieces) {
    out += piece;
  }
  out += "\r\n";
}

void append_array(std::string& out, std::size_t items) {
  append_line(out, '*', static_cast<std::int64_t>(items));
}

void append_error(std::string& out, std::string_view text) {
  out += '-';
  out += text;
  out += "\r\n";
}

}  // namespace penstock::net::resp
