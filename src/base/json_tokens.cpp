#include "base/json_tokens.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"

namespace penstock::json {
namespace {

std::string with_lone_surrogates_unescaped(std::string_view text) {
  const auto unit_at = [&](std::size_t at) {
    unsigned unit = 0;
    const std::string_view escape = text.substr(std::min(at, text.size()), 6);
    const bool whole = escape.size() == 6 && escape.starts_with("\\u") &&
                       std::from_chars(&escape[2], &escape[2] + 4, unit, 16).ptr == &escape[2] + 4;
    return whole ? unit : 0;
  };
  std::string out;
  for (std::size_t at = 0; at < text.size();) {
    const unsigned unit = unit_at(at);
    const bool paired = unit >> 10 == 0x36 && unit_at(at + 6) >> 10 == 0x37;
    if (unit >> 11 == 0x1b && !paired) {
      out += {'\xed', static_cast<char>(0x80 | (unit >> 6 & 0x3f)), static_cast<char>(0x80 | (unit & 0x3f))};
      at += 6;
      continue;
    }
    const std::size_t plain = text[at] == '\\' ? 2 : 1;
    out += text.substr(at, paired ? 12 : plain);
    at += paired ? 12 : plain;
  }
  return out;
}

}  // namespace

std::optional<std::string> whole_digits(std::string_view number) {
  constexpr std::int64_t max_exponent = 400;
  const bool negative = number.starts_with('-');
  number.remove_prefix(negative ? 1 : 0);
  const std::size_t exponent_at = std::min(number.find_first_of("eE"), number.size());
  std::string_view exponent_text = number.substr(std::min(exponent_at + 1, number.size()));
  const std::int64_t sign = exponent_text.starts_with('-') ? -1 : 1;
  exponent_text.remove_prefix(exponent_text.starts_with('-') || exponent_text.starts_with('+') ? 1 : 0);
  const std::int64_t exponent =
      exponent_at == number.size() ? 0 : parse_digits(exponent_text).value_or(max_exponent + 1);
  if (exponent > max_exponent) {
    return std::nullopt;
  }
  std::string_view decimals = number.substr(0, exponent_at);
  std::string digits(take_until(decimals, '.'));
  digits += decimals;
  std::int64_t zeros = sign * exponent - static_cast<std::int64_t>(decimals.size());
  digits.erase(0, digits.find_first_not_of('0'));
  if (digits.empty()) {
    return "0";
  }
  for (; zeros < 0 && digits.ends_with('0'); ++zeros) {
    digits.pop_back();
  }
  if (zeros < 0) {
    return std::nullopt;
  }
  return (negative ? "-" : "") + digits + std::string(static_cast<std::size_t>(zeros), '0');
}

std::string_view sanitize(std::string_view text, std::string& spare) {
  text.remove_prefix(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
  if (text.find("\\ud") == std::string_view::npos && text.find("\\uD") == std::string_view::npos) {
    return text;
  }
  spare = with_lone_surrogates_unescaped(text);
  return spare;
}

}  // namespace penstock::json
