#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "base/crypto.hpp"

// Tables that are searched by string_view. Their hash has no key, so only the operator may fill them.
namespace penstock {

struct StringHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view text) const {
    // For short names, the inlined hash is faster than a call.
    return text.size() <= 8 ? stable_hash(text) : std::hash<std::string_view>{}(text);
  }
};

template <typename Value>
using StringMap = std::unordered_map<std::string, Value, StringHash, std::equal_to<>>;
using StringSet = std::unordered_set<std::string, StringHash, std::equal_to<>>;

}  // namespace penstock
