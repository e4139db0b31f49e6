#pragma once

#include <iconv.h>

#include <memory>
#include <string>
#include <string_view>

#include "penstock/result.hpp"

namespace penstock {

// Turns UTF-16 or UTF-32 into UTF-8, a piece at a time.
class WideDecoder {
 public:
  // Tells the encoding by the first four bytes, with or without a BOM. Null if the text is in neither.
  static Result<std::unique_ptr<WideDecoder>> for_start(std::string_view start);

  WideDecoder(iconv_t converter, std::size_t unit) : converter_(converter), unit_(unit) {}
  WideDecoder(const WideDecoder&) = delete;
  WideDecoder& operator=(const WideDecoder&) = delete;
  ~WideDecoder() { iconv_close(converter_); }

  // Leaves an unfinished character in `encoded`. Returns false if it wrote U+FFFD for one that is malformed.
  bool decode(std::string& encoded, std::string& out);

 private:
  iconv_t converter_;
  std::size_t unit_;
};

}  // namespace penstock
