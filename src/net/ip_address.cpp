#include "net/ip_address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace penstock::net {
namespace {

constexpr IpAddress::Bytes mapped_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr std::size_t v4_offset = 12;

// Four numbers up to 255, without leading zeros.
std::optional<IpAddress> parse_v4(std::string_view text) {
  IpAddress::Bytes bytes = mapped_prefix;
  std::size_t part = v4_offset;
  int number = -1;
  for (const char c : text) {
    if (c == '.' && number >= 0 && part + 1 < bytes.size()) {
      bytes[part++] = static_cast<std::uint8_t>(std::exchange(number, -1));
      continue;
    }
    const bool after_zero = number == 0;
    number = 10 * std::max(number, 0) + (c - '0');
    if (!is_digit(c) || after_zero || number > 255) {
      return std::nullopt;
    }
  }
  bytes[part] = static_cast<std::uint8_t>(number);
  return number >= 0 && part + 1 == bytes.size() ? std::optional{IpAddress(bytes)} : std::nullopt;
}

std::optional<IpAddress> parse_bare(std::string_view text) {
  if (text.find(':') == std::string_view::npos) {
    return parse_v4(text);
  }
  std::array<char, INET6_ADDRSTRLEN> terminated{};
  if (text.size() >= terminated.size() || text.find('\0') != std::string_view::npos) {
    return std::nullopt;
  }
  std::ranges::copy(text, terminated.begin());
  IpAddress::Bytes bytes{};
  return inet_pton(AF_INET6, terminated.data(), bytes.data()) == 1 ? std::optional{IpAddress(bytes)}
                                                                   : std::nullopt;
}

// A number, or the `_name` that a Forwarded header may put in its place.
bool is_port(std::string_view text) {
  return parse_digits(text).value_or(65536) < 65536 || (text.size() > 1 && text.front() == '_');
}

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  if (const std::optional<IpAddress> usual = parse_v4(text)) {
    return usual;
  }
  text = trim(text);
  if (text.starts_with('[')) {
    const std::size_t end = text.find(']');
    if (end == std::string_view::npos ||
        (end + 1 < text.size() && (text[end + 1] != ':' || !is_port(text.substr(end + 2))))) {
      return std::nullopt;
    }
    text = text.substr(1, end - 1);
  } else if (std::ranges::count(text, ':') == 1 && !is_port(take_last(text, ':'))) {
    return std::nullopt;
  }
  return parse_bare(text.find(':') == std::string_view::npos ? text : text.substr(0, text.find('%')));
}

bool IpAddress::is_v4() const {
  return std::equal(bytes_.begin(), bytes_.begin() + v4_offset, mapped_prefix.begin());
}

bool IpAddress::is_loopback() const {
  return is_v4() ? bytes_[v4_offset] == 127 : masked(120) == IpAddress() && bytes_.back() == 1;
}

IpAddress IpAddress::masked(int bits) const {
  Bytes bytes = bytes_;
  for (std::uint8_t& byte : bytes) {
    byte &= static_cast<std::uint8_t>(0xff00 >> std::clamp(bits, 0, 8));
    bits -= 8;
  }
  return IpAddress(bytes);
}

void IpAddress::append_to(std::string& out, int ipv6_prefix) const {
  if (is_v4()) {
    std::array<char, INET_ADDRSTRLEN> text{};
    char* end = text.data();
    for (std::size_t i = v4_offset; i < bytes_.size(); ++i) {
      end = std::to_chars(end, end + 3, bytes_[i]).ptr;
      *end++ = '.';
    }
    out.append(text.data(), static_cast<std::size_t>(end - text.data() - 1));
    return;
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  out += inet_ntop(AF_INET6, masked(ipv6_prefix).bytes_.data(), text.data(), text.size());
  if (ipv6_prefix < 128) {
    out += '/';
    append_number(out, ipv6_prefix);
  }
}

std::optional<IpRange> IpRange::parse(std::string_view text) {
  text = trim(text);
  const bool has_length = text.find('/') != std::string_view::npos;
  const std::string_view bare = take_until(text, '/');
  const std::optional<IpAddress> address = parse_bare(bare);
  const int longest = bare.find(':') == std::string_view::npos ? 32 : 128;
  const std::int64_t length = has_length ? parse_digits(text).value_or(129) : longest;
  if (!address || length > longest) {
    return std::nullopt;
  }
  return IpRange(*address, static_cast<int>(length) + 128 - longest);
}

}  // namespace penstock::net
