#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"

// What gRPC adds to HTTP/2, without a socket.
namespace penstock::server::grpc {

inline constexpr std::size_t max_message_bytes = 256 << 10;
inline constexpr std::size_t prefix_bytes = 5;

enum class Code : std::uint8_t {
  ok = 0,
  invalid_argument = 3,
  deadline_exceeded = 4,
  not_found = 5,
  resource_exhausted = 8,
  unimplemented = 12,
  internal = 13,
  unavailable = 14,
  unauthenticated = 16,
};

struct Status {
  Code code;
  std::string message;
};

// The value of `grpc-timeout`. One of over a year reads as a year.
std::optional<Micros> parse_timeout(std::string_view text);

// Validates a unary request's body so far. In a valid body that has `ended`, the message follows the prefix.
std::optional<Status> check_body(std::string_view body, bool ended);

// A message is appended between these two. `start` is what the first returned.
std::size_t begin_message(std::string& out);
void end_message(std::string& out, std::size_t start);

// For `grpc-message`.
std::string percent_encoded(std::string_view text);

}  // namespace penstock::server::grpc
