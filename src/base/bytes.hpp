#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace penstock {

// Appends the low `width` bytes of `number`, most significant first.
inline void append_big_endian(std::string& out, std::int64_t number, int width) {
  for (int shift = 8 * (width - 1); shift >= 0; shift -= 8) {
    out += static_cast<char>(static_cast<std::uint64_t>(number) >> shift);
  }
}

// An instant is stored as 7 bytes of Unix microseconds.
inline void append_instant(std::string& out, Instant instant) {
  append_big_endian(out, unix_micros(instant), 7);
}

// Appends the text's length in `width` bytes, and then the text.
inline void append_sized(std::string& out, std::string_view text, int width) {
  append_big_endian(out, std::ssize(text), width);
  out += text;
}

// Reads from the front of borrowed bytes. Reading past the end yields zeros and sets `overrun`.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(std::size_t size) {
    if (size > rest_.size()) {
      overrun_ = true;
      rest_ = {};
      return {};
    }
    const std::string_view head = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return head;
  }

  std::int64_t big_endian(std::size_t width) {
    std::uint64_t number = 0;
    for (const char byte : take(width)) {
      number = number << 8 | static_cast<unsigned char>(byte);
    }
    return static_cast<std::int64_t>(number);
  }

  Instant instant() { return from_unix_micros(big_endian(7)); }
  std::string_view sized(std::size_t width) { return take(static_cast<std::size_t>(big_endian(width))); }

  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] bool overrun() const { return overrun_; }

 private:
  std::string_view rest_;
  bool overrun_ = false;
};

}  // namespace penstock
