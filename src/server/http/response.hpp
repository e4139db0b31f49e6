#pragma once

#include <string>

// Pieces of a response, appended to a buffer.
namespace penstock::server::http {

// The status line and the Date header.
void append_status(std::string& out, int status);

}  // namespace penstock::server::http
