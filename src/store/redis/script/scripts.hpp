#pragma once

#include <string_view>

namespace penstock::store::redis {

struct Script {
  std::string_view source;
  std::string_view sha1;
};

// The build makes these from the .lua files.
extern const Script decide_script;
extern const Script update_script;
extern const Script overrides_script;

}  // namespace penstock::store::redis
