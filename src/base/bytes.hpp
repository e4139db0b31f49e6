#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace penstock {

// Appends the low `width` bytes of `number`, most significant first.
inline void append_big_endian(std::string& out, std::int64_t number, int width) {
  for (int shift = 8 * (width - 1); shift >= 0; shift -= 8) {
    out += static_cast<char>(static_cast<std::uint64_t>(number) >> shift);
  }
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

  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] bool overrun() const { return overrun_; }

 private:
  std::string_view rest_;
  bool overrun_ = false;
};

}  // namespace penstock
