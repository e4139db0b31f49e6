#pragma once

#include <optional>
#include <string>
#include <string_view>

// grpc.health.v1.Health. A server whose store is down still serves, by the failure modes.
namespace penstock::server::grpc {

enum class Health : std::uint8_t { serving = 1, not_serving = 2, service_unknown = 3 };

// For the service that a HealthCheckRequest names. Empty if the message is none.
std::optional<Health> health_for(std::string_view request, bool shutting_down);

// Appends a HealthCheckResponse with its prefix.
void append_health(std::string& out, Health health);

}  // namespace penstock::server::grpc
