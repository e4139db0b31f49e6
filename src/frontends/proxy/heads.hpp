#pragma once

#include <optional>
#include <string>

#include "config/config.hpp"
#include "identity/request.hpp"
#include "net/http/response.hpp"

// The heads that the proxy passes on. None of these writes a framing header, or the blank line.
namespace penstock::server::proxy {

// Why a proxy cannot pass this request on, if it cannot.
std::optional<http::RequestError> check_request(const http::Head& head);

bool is_idempotent(std::string_view method);

// Only WebSocket: through another upgrade, such as h2c, a client could send requests that nobody counts.
bool names_websocket(const http::Head& head);

void append_request_head(std::string& out, const identity::Request& request, const net::IpAddress& peer,
                         const net::Endpoint& upstream, const policy::ClientIp& client_ip, bool upgrading);

// `ours` are header lines, which replace the app's of the same names.
void append_response_head(std::string& out, const http::Head& head, std::string_view ours,
                          http::DateHeader& date);

void append_content_length(std::string& out, std::uint64_t length);

// Appends nothing for an empty piece, which would end the body.
void append_chunk(std::string& out, std::string_view piece);

inline constexpr std::string_view chunked_header = "Transfer-Encoding: chunked\r\n";
inline constexpr std::string_view upgrade_headers = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
inline constexpr std::string_view last_chunk = "0\r\n\r\n";

}  // namespace penstock::server::proxy
