#pragma once

#include <cstdint>
#include <string_view>

#include "identity/parameters.hpp"
#include "net/http/message.hpp"

// Finds a named value in a request. Apps disagree on which of several they read, and on which other
// spellings are the same name, so each of these returns every value that some app could take.
namespace penstock::identity {

// As much of a request's body as has been read.
struct Body {
  std::string_view bytes{};
  bool whole = true;
};

enum class Media : std::uint8_t { other, form, multipart, json };

// Whether PHP or CGI would make one variable of two headers, as of X-Tenant and X_Tenant.
inline bool same_variable(std::string_view a, std::string_view b) {
  const auto fold = [](char c) { return is_letter(c) || is_digit(c) ? to_lower(c) : '-'; };
  return a.size() == b.size() && std::ranges::equal(a, b, {}, fold, fold);
}

// Returns the first media type that is not `other`, of all the Content-Type headers.
Media media_of(const http::Head& head);

Values in_cookies(const http::Head& head, std::string_view name);
Values in_bearer(const http::Head& head);

// Searches a URL-encoded or multipart body. Any other body has no fields.
Values in_form(const http::Head& head, const Body& body, std::string_view name);

// Reads the body as JSON whatever its Content-Type, since many apps do not look at that.
Values in_json(const http::Head& head, const Body& body, std::string_view path);

}  // namespace penstock::identity
