#include "base/wide_text.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>

namespace penstock {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  const char* name;
  std::string_view mark;
  std::string_view ascii;  // How text starts without the mark: `x` is any byte but NUL.
};

// UTF-32LE starts as UTF-16LE does, so it comes first.
constexpr std::array<Encoding, 4> encodings{{{"UTF-32LE", "\xff\xfe\0\0"sv, "x\0\0\0"sv},
                                             {"UTF-32BE", "\0\0\xfe\xff"sv, "\0\0\0x"sv},
                                             {"UTF-16LE", "\xff\xfe"sv, "x\0"sv},
                                             {"UTF-16BE", "\xfe\xff"sv, "\0x"sv}}};

}  // namespace

Result<std::unique_ptr<WideDecoder>> WideDecoder::for_start(std::string_view start) {
  const auto alike = [](char a, char b) { return (a == '\0') == (b == '\0'); };
  for (const auto& [name, mark, ascii] : encodings) {
    if (start.starts_with(mark) || std::ranges::equal(start.substr(0, ascii.size()), ascii, alike)) {
      iconv_t converter = iconv_open("UTF-8", name);
      if (reinterpret_cast<std::intptr_t>(converter) == -1) {
        return Error{"unreadable_file",
                     std::string("this system cannot convert ") + name + "; save it as UTF-8"};
      }
      return std::make_unique<WideDecoder>(converter, mark.size());
    }
  }
  return std::unique_ptr<WideDecoder>();
}

bool WideDecoder::decode(std::string& encoded, std::string& out) {
  bool well_formed = true;
  char* from = encoded.data();
  std::array<char, 4096> block{};
  for (std::size_t left = encoded.size(); left > 0;) {
    char* to = block.data();
    std::size_t room = block.size();
    const int failure = iconv(converter_, &from, &left, &to, &room) == SIZE_MAX ? errno : 0;
    out.append(block.data(), block.size() - room);
    if (failure == EILSEQ) {
      well_formed = false;
      out += "\ufffd";
      from += unit_;
      left -= unit_;
    } else if (failure != E2BIG) {
      break;
    }
  }
  encoded.erase(0, static_cast<std::size_t>(from - encoded.data()));
  return well_formed;
}

}  // namespace penstock
