#include "replay/logs/escapes.hpp"

#include <utf8proc.h>

#include <array>
#include <charconv>

namespace penstock::replay {
namespace {

constexpr std::size_t npos = std::string_view::npos;

std::optional<std::int32_t> hex_at(std::string_view text, std::size_t digits) {
  std::uint32_t number = 0;
  text = text.substr(0, digits);
  const bool read =
      text.size() == digits && std::from_chars(text.begin(), text.end(), number, 16).ptr == text.end();
  return read ? std::optional{static_cast<std::int32_t>(number)} : std::nullopt;
}

}  // namespace

std::string_view unescaped(std::string_view text, std::string& arena) {
  constexpr std::string_view letters = "bfnrtv";
  constexpr std::string_view controls = "\b\f\n\r\t\v";
  const std::size_t start = arena.size();
  for (std::size_t at = 0; (at = text.find('\\')) != npos && at + 1 < text.size();) {
    arena += text.substr(0, at);
    const char kind = text[at + 1];
    text.remove_prefix(at + 2);
    const std::size_t digits = kind == 'u' ? 4 : 2;
    const std::optional<std::int32_t> code = kind == 'x' || kind == 'u' ? hex_at(text, digits) : std::nullopt;
    if (code && kind == 'u') {
      std::array<utf8proc_uint8_t, 4> bytes{};
      arena.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(*code, bytes.data()));
    } else if (code) {
      arena += static_cast<char>(*code);
    } else {
      arena += letters.find(kind) == npos ? kind : controls[letters.find(kind)];
    }
    text.remove_prefix(code ? digits : 0);
  }
  arena += text;
  return std::string_view(arena).substr(start);
}

std::size_t find_unescaped(std::string_view text, std::string_view stop) {
  for (std::size_t at = text.find(stop); at != npos; at = text.find(stop, at + 1)) {
    std::size_t slashes = 0;
    while (slashes < at && text[at - slashes - 1] == '\\') {
      ++slashes;
    }
    if (slashes % 2 == 0) {
      return at;
    }
  }
  return npos;
}

}  // namespace penstock::replay
