#pragma once

#include <string>
#include <string_view>

// Pieces of a response, appended to a buffer.
namespace penstock::server::http {

inline constexpr std::string_view continue_response = "HTTP/1.1 100 Continue\r\n\r\n";

void append_date(std::string& out);

// The status line and the Date header.
void append_status(std::string& out, int status);

}  // namespace penstock::server::http
