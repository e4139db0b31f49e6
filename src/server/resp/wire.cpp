#include "server/resp/wire.hpp"

#include "base/text.hpp"

namespace penstock::server::resp {
namespace {

constexpr Parsed too_large{.fault = "the command is over 64 KiB, or has over 1,024 words"};
constexpr std::size_t max_digits = 9;

// Reads `<mark><digits>\r\n` at `at`, and moves past it. Then the result's size is 1.
Parsed parse_length(std::string_view bytes, std::size_t& at, char mark, std::size_t& length) {
  if (at < bytes.size() && bytes[at] != mark) {
    return {.fault = "expected '$'"};
  }
  std::size_t end = at + 1;
  for (length = 0; end < bytes.size() && is_digit(bytes[end]) && end - at <= max_digits; ++end) {
    length = 10 * length + static_cast<std::size_t>(bytes[end] - '0');
  }
  if (end >= bytes.size() || (bytes[end] == '\r' && end + 1 == bytes.size())) {
    return {};
  }
  if (end == at + 1 || bytes[end] != '\r' || bytes[end + 1] != '\n') {
    return {.fault = mark == '*' ? "invalid multibulk length" : "invalid bulk length"};
  }
  at = end + 2;
  return {.size = 1};
}

Parsed parse_array(std::string_view bytes, Words& words) {
  std::size_t at = 0;
  std::size_t count = 0;
  if (const Parsed head = parse_length(bytes, at, '*', count); head.size == 0 || count > max_words) {
    return head.size == 0 ? head : too_large;
  }
  for (std::size_t length = 0; count > 0; --count, at += length + 2) {
    if (const Parsed head = parse_length(bytes, at, '$', length); head.size == 0) {
      return head;
    }
    if (at + length + 2 > bytes.size()) {
      return at + length + 2 > max_command_bytes ? too_large : Parsed{};
    }
    if (bytes[at + length] != '\r' || bytes[at + length + 1] != '\n') {
      return {.fault = "a word is longer than its length says"};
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
      return {.fault = "quotes are not read in an inline command; send an array"};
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
  return parsed.size == 0 && parsed.fault.empty() && bytes.size() == max_command_bytes ? too_large : parsed;
}

void append_integer(std::string& out, std::int64_t number) { append_line(out, ':', number); }

void append_bulk(std::string& out, std::string_view text) {
  append_line(out, '$', std::ssize(text));
  out += text;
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

}  // namespace penstock::server::resp
