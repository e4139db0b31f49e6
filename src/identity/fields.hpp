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
bool same_variable(std::string_view a, std::string_view b);

// The first that is not `other`, of all the Content-Type headers.
Media media_of(const http::Head& head);

Values in_cookies(const http::Head& head, std::string_view name);
Values in_bearer(const http::Head& head);

// URL-encoded or multipart. Any other body has no fields.
Values in_form(const http::Head& head, const Body& body, std::string_view name);

// Whatever its Content-Type, since many apps do not look.
Values in_json(const http::Head& head, const Body& body, std::string_view path);

}  // namespace penstock::identity
