#pragma once

#include <string>
#include <string_view>

namespace penstock {

// Appends UTF-16 or UTF-32 to `out` as UTF-8, and removes it from `encoded`. An unfinished character stays
// there for the next call. Returns false if it wrote U+FFFD for a malformed character.
using WideDecoder = bool (*)(std::string& encoded, std::string& out);

// Tells the encoding by the first four bytes, with or without a BOM. Null if the text is neither UTF-16 nor
// UTF-32.
WideDecoder wide_decoder_for(std::string_view start);

}  // namespace penstock
