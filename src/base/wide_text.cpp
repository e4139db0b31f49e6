#include "base/wide_text.hpp"

#include <algorithm>
#include <array>
#include <boost/endian/conversion.hpp>
#include <boost/nowide/utf/utf.hpp>
#include <iterator>

namespace penstock {
namespace {

using boost::endian::order;
using namespace std::string_view_literals;
namespace utf = boost::nowide::utf;

// Boost converts the text because iconv loads its tables from files, which the static program cannot count
// on.
template <typename Unit, order ByteOrder>
bool decode(std::string& encoded, std::string& out) {
  std::basic_string<Unit> units(encoded.size() / sizeof(Unit), Unit{});
  for (std::size_t i = 0; i < units.size(); ++i) {
    units[i] = boost::endian::endian_load<Unit, sizeof(Unit), ByteOrder>(
        reinterpret_cast<const unsigned char*>(&encoded[i * sizeof(Unit)]));
  }
  bool well_formed = true;
  auto next = units.cbegin();
  while (next != units.cend()) {
    auto after = next;
    const utf::code_point character = utf::utf_traits<Unit>::decode(after, units.cend());
    if (character == utf::incomplete) {
      break;
    }
    if (character == utf::illegal) {
      well_formed = false;
      out += "\ufffd";
      ++next;
    } else {
      utf::utf_traits<char>::encode(character, std::back_inserter(out));
      next = after;
    }
  }
  encoded.erase(0, static_cast<std::size_t>(next - units.cbegin()) * sizeof(Unit));
  return well_formed;
}

struct Encoding {
  WideDecoder decoder;
  std::string_view mark;
  std::string_view ascii;  // How text starts without the mark: `x` is any byte but NUL.
};

// UTF-32LE starts as UTF-16LE does, so it comes first.
constexpr std::array<Encoding, 4> encodings{{{decode<char32_t, order::little>, "\xff\xfe\0\0"sv, "x\0\0\0"sv},
                                             {decode<char32_t, order::big>, "\0\0\xfe\xff"sv, "\0\0\0x"sv},
                                             {decode<char16_t, order::little>, "\xff\xfe"sv, "x\0"sv},
                                             {decode<char16_t, order::big>, "\xfe\xff"sv, "\0x"sv}}};

}  // namespace

WideDecoder wide_decoder_for(std::string_view start) {
  const auto alike = [](char a, char b) { return (a == '\0') == (b == '\0'); };
  for (const auto& [decoder, mark, ascii] : encodings) {
    if (start.starts_with(mark) || std::ranges::equal(start.substr(0, ascii.size()), ascii, alike)) {
      return decoder;
    }
  }
  return nullptr;
}

}  // namespace penstock
