#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace penstock::store::redis {

inline constexpr std::size_t slot_count = 16384;

// The cluster slot of a key whose hash tag is `tag`: CRC-16/XMODEM, modulo the number of slots.
inline std::uint16_t slot_of(std::string_view tag) {
  static constexpr auto table = [] {
    std::array<std::uint16_t, 256> remainders{};
    for (unsigned byte = 0; byte < remainders.size(); ++byte) {
      unsigned crc = byte << 8;
      for (int bit = 0; bit < 8; ++bit) {
        crc = (crc & 0x8000) != 0 ? (crc << 1) ^ 0x1021 : crc << 1;
      }
      remainders[byte] = static_cast<std::uint16_t>(crc);
    }
    return remainders;
  }();
  std::uint16_t crc = 0;
  for (const char c : tag) {
    crc = static_cast<std::uint16_t>(crc << 8) ^ table[(crc >> 8) ^ static_cast<unsigned char>(c)];
  }
  return crc % slot_count;
}

}  // namespace penstock::store::redis
