#include "frontends/envoy/grpc/health.hpp"

#include "frontends/envoy/grpc/health.pb.h"
#include "frontends/envoy/grpc/wire.hpp"

namespace penstock::server::grpc {

std::optional<Health> health_for(std::string_view request, bool shutting_down) {
  HealthCheckRequest message;
  if (!message.ParseFromArray(request.data(), static_cast<int>(request.size()))) {
    return std::nullopt;
  }
  const std::string& service = message.service();
  if (!service.empty() && service != "ratelimit" &&
      service != "envoy.service.ratelimit.v3.RateLimitService") {
    return Health::service_unknown;
  }
  return shutting_down ? Health::not_serving : Health::serving;
}

void append_health(std::string& out, Health health) {
  HealthCheckResponse message;
  message.set_status(static_cast<HealthCheckResponse::ServingStatus>(health));
  const std::size_t start = begin_message(out);
  message.AppendToString(&out);
  end_message(out, start);
}

}  // namespace penstock::server::grpc
