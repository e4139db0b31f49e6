#pragma once

#include "replay/logs/fields.hpp"

// The backslash escapes of text logs.
namespace penstock::replay {

// Undoes nginx's \xHH, Apache's \" and \n, and the \uHHHH of escape=json. Appends the result to `arena`.
std::string_view unescaped(std::string_view text, std::string& arena);

// Finds the first `stop` that no backslash escapes.
std::size_t find_unescaped(std::string_view text, std::string_view stop);

inline void offer_unescaped(LineFields& fields, const Bindings& bindings, std::string_view value) {
  if (!bindings.empty()) {
    const bool has_escapes = value.find('\\') != std::string_view::npos;
    fields.offer(bindings, has_escapes ? unescaped(value, fields.arena()) : value);
  }
}

}  // namespace penstock::replay
