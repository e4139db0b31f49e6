#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"

// gRPC's wire format: statuses, timeouts, message framing, and the messages of grpc.health.v1.Health.
namespace penstock::server::grpc {

inline constexpr std::size_t max_message_bytes = 256 << 10;
inline constexpr std::size_t prefix_bytes = 5;

enum class Code : std::uint8_t {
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

// Parses the value of `grpc-timeout`, and caps it at a year.
std::optional<Micros> parse_timeout(std::string_view text);

// Validates a unary request's body so far. In a valid body that has `ended`, the message follows the prefix.
std::optional<Status> check_body(std::string_view body, bool ended);

// A message is appended between these two. `start` is what the first returned.
std::size_t begin_message(std::string& out);
void end_message(std::string& out, std::size_t start);

// A server whose store is down is still `serving`, since it decides by the failure modes.
enum class Health : std::uint8_t { serving = 1, not_serving = 2, service_unknown = 3 };

// The health of the service that a HealthCheckRequest names, or nothing if the request is malformed.
std::optional<Health> health_for(std::string_view request, bool shutting_down);

// Appends a HealthCheckResponse with its prefix.
void append_health(std::string& out, Health health);

}  // namespace penstock::server::grpc
