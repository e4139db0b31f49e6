#pragma once

#include <string>
#include <string_view>

#include "base/text.hpp"
#include "engine/verdict.hpp"
#include "policy/policy.hpp"

namespace penstock::engine {

// Appends the response headers that a verdict calls for, each as `Name: value\r\n`.
void append_headers(std::string& out, const Verdict& verdict, policy::HeaderStyles styles);

// Calls `visit(name, value)` for each of them. `lines` is scratch space.
template <typename Visit>
void for_each_header(const Verdict& verdict, policy::HeaderStyles styles, std::string& lines, Visit visit) {
  lines.clear();
  append_headers(lines, verdict, styles);
  for (std::string_view rest = lines; !rest.empty();) {
    const std::string_view name = take_until(rest, ':');
    visit(name, trim(take_until(rest, '\n')));
  }
}

}  // namespace penstock::engine
