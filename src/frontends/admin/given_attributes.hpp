#pragma once

#include <string>
#include <vector>

#include "penstock/result.hpp"

// The ways in which an operator may say whom a request to the admin API is for.
namespace penstock::server::admin {

struct GivenAttribute {
  enum class Form : std::uint8_t {
    literal,  // As a check would send it, and so still to be cleaned.
    clean,    // From a subject. An empty value says that the attribute is absent.
    hash,
  };

  std::string name;  // Empty for a bare value.
  std::string value;
  Form form = Form::literal;

  friend bool operator==(const GivenAttribute&, const GivenAttribute&) = default;
};

// Whether the text is `#` and 32 lower-case hexadecimal digits, as a subject writes a secret.
bool is_hash(std::string_view text);

// Reads a subject as Penstock writes it. A list is an empty value, followed by its items under the same name.
Result<std::vector<GivenAttribute>> parse_subject(std::string_view subject);

// Reads what an operator typed: `global`, a bare value, or NAME=VALUE pairs with commas or spaces between.
// Values are literal, unless they are hashes. A value ends only where one of `names` starts the next pair.
Result<std::vector<GivenAttribute>> parse_query(std::string_view query,
                                                const std::vector<std::string_view>& names);

}  // namespace penstock::server::admin
