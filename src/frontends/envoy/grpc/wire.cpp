#include "frontends/envoy/grpc/wire.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "frontends/envoy/grpc/health.pb.h"

namespace penstock::server::grpc {

std::optional<Micros> parse_timeout(std::string_view text) {
  constexpr std::string_view units = "HMSmun";
  constexpr std::array<std::int64_t, 5> unit_micros{3'600'000'000, 60'000'000, 1'000'000, 1000, 1};
  constexpr Micros longest = std::chrono::days{365};
  if (text.size() < 2 || text.size() > 9) {
    return std::nullopt;
  }
  const std::size_t unit = units.find(text.back());
  const std::optional<std::int64_t> count = parse_digits(text.substr(0, text.size() - 1));
  if (unit == std::string_view::npos || !count) {
    return std::nullopt;
  }
  return std::min(Micros{unit < unit_micros.size() ? *count * unit_micros.at(unit) : *count / 1000}, longest);
}

std::optional<Status> check_body(std::string_view body, bool ended) {
  if (body.size() < prefix_bytes) {
    return ended ? std::optional{Status{Code::internal, "the request ended without a message"}}
                 : std::nullopt;
  }
  ByteReader bytes(body);
  const std::int64_t flag = bytes.big_endian(1);
  const auto size = static_cast<std::size_t>(bytes.big_endian(4));
  if (flag != 0) {
    return flag == 1 ? Status{Code::unimplemented, "the message is compressed; send it as it is"}
                     : Status{Code::internal, "the message's first byte is neither 0 nor 1"};
  }
  if (size > max_message_bytes) {
    return Status{Code::resource_exhausted, "the message is over 256 KiB; send a smaller one"};
  }
  if (bytes.rest().size() > size) {
    return Status{Code::internal, "more follows the message; this method takes one"};
  }
  if (ended && bytes.rest().size() < size) {
    return Status{Code::internal, "the request ended in the middle of its message"};
  }
  return std::nullopt;
}

std::size_t begin_message(std::string& out) {
  out.append(prefix_bytes, '\0');
  return out.size();
}

void end_message(std::string& out, std::size_t start) {
  for (std::size_t size = out.size() - start; size > 0; size >>= 8) {
    out[--start] = static_cast<char>(size);
  }
}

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
