#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace penstock::identity {

// The values that apps could read for one name in a request.
struct Values {
  std::vector<std::string> all;
  bool may_have_others = false;  // An app could read a value that is not listed.
  bool may_be_absent = false;    // An app could read none of those that are.

  // Whether every app would read the same.
  [[nodiscard]] bool agree() const;
};

// Finds a name in the query of a target. It is defined in fields.cpp, with the other sources.
Values in_query(std::string_view target, std::string_view name);

}  // namespace penstock::identity
