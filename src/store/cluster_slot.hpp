#pragma once

#include <boost/crc.hpp>
#include <cstdint>
#include <string_view>

namespace penstock::store {

inline constexpr std::size_t slot_count = 16384;

// The Redis Cluster slot of a key whose hash tag is `tag`. A key's subject is its hash tag.
inline std::uint16_t slot_of(std::string_view tag) {
  return boost::crc<16, 0x1021, 0, 0, false, false>(tag.data(), tag.size()) % slot_count;  // CRC-16/XMODEM
}

}  // namespace penstock::store
