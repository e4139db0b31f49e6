#pragma once

#include "config/values.hpp"

namespace penstock::config {

// Reads `listen.admin.tokens`. Their secrets are read only if the listeners will open.
std::vector<NamedToken> read_named_tokens(const Node& section, const Context& context);

}  // namespace penstock::config
