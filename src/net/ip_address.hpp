#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace penstock::net {

// IPv4 is held as its mapped IPv6 form, so the two spellings are one address.
class IpAddress {
 public:
  using Bytes = std::array<std::uint8_t, 16>;

  IpAddress() = default;
  explicit IpAddress(const Bytes& bytes) : bytes_(bytes) {}

  // The text may also have a port, brackets and a zone, which are dropped.
  static std::optional<IpAddress> parse(std::string_view text);

  static IpAddress loopback() { return IpAddress({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}); }

  [[nodiscard]] const Bytes& bytes() const { return bytes_; }
  [[nodiscard]] bool is_v4() const;
  [[nodiscard]] bool is_loopback() const;

  // Keeps the first `bits` of the 128.
  [[nodiscard]] IpAddress masked(int bits) const;

  // The canonical spelling. IPv6 is cut to `ipv6_prefix` bits, and then reads `2001:db8::/64`.
  void append_to(std::string& out, int ipv6_prefix = 128) const;

  friend bool operator==(const IpAddress&, const IpAddress&) = default;

 private:
  Bytes bytes_{};
};

class IpRange {
 public:
  // An address, or CIDR notation.
  static std::optional<IpRange> parse(std::string_view text);

  [[nodiscard]] const IpAddress& base() const { return base_; }
  [[nodiscard]] int bits() const { return bits_; }  // The prefix length, counted in the IPv6 form.

  [[nodiscard]] bool contains(const IpAddress& address) const {
    return address.is_v4() == base_.is_v4() && address.masked(bits_) == base_;
  }

 private:
  IpRange(const IpAddress& address, int bits) : base_(address.masked(bits)), bits_(bits) {}

  IpAddress base_;
  int bits_;
};

}  // namespace penstock::net
