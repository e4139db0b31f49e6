#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

// Redis's protocol without a socket: a parser of commands, and an encoder for commands and replies.
namespace penstock::net::resp {

inline constexpr std::size_t max_command_bytes = 64 << 10;
inline constexpr std::size_t max_words = 1024;

using Words = std::vector<std::string_view>;

struct Parsed {
  std::size_t size = 0;      // The command's length. It is 0 if the command is incomplete or malformed.
  std::string_view error{};  // Why the command is malformed.
};

// Reads one command, as an array or as a line, from the front of `bytes`. The words borrow from them,
// and there may be none.
Parsed parse_command(std::string_view bytes, Words& words);

void append_integer(std::string& out, std::int64_t number);
void append_bulk(std::string& out, std::string_view text);
void append_joined_bulk(std::string& out, std::initializer_list<std::string_view> pieces);
void append_array(std::string& out, std::size_t items);

// `text` must hold no line break.
void append_error(std::string& out, std::string_view text);

}  // namespace penstock::net::resp
