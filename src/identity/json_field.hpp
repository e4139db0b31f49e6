#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace penstock::identity {

inline constexpr std::size_t max_json_depth = 64;

// What a document holds under one name.
struct JsonField {
  bool readable = true;             // False if the text is not JSON, or nests too deeply.
  bool not_scalar = false;          // Some value there is a list or an object.
  std::vector<std::string> values;  // More than one if the key is repeated. Null reads as empty.
};

// `path` is a key, or keys joined by dots. With `any_case` it also matches keys that differ in case,
// as Go's and .NET's decoders do.
JsonField find_json_field(std::string_view text, std::string_view path, bool any_case);

}  // namespace penstock::identity
