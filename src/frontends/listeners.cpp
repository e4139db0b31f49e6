#include "frontends/listeners.hpp"

#include "config/listeners.hpp"
#include "frontends/admin/connection.hpp"
#include "frontends/envoy/grpc/connection.hpp"
#include "frontends/http_api/connection.hpp"
#include "frontends/proxy/connection.hpp"
#include "frontends/resp/connection.hpp"

namespace penstock::server {

std::span<const ListenerKind> listener_kinds() {
  static constexpr std::array kinds{
      ListenerKind{.name = "api", .make = api::make_frontend},
      ListenerKind{.name = "admin", .make = admin::make_frontend, .is_admin = true},
      ListenerKind{.name = "proxy", .make = proxy::make_frontend},
      ListenerKind{.name = "grpc", .make = grpc::make_frontend, .speaks_http2 = true},
      ListenerKind{.name = "resp", .make = resp::make_frontend},
  };
  static_assert(std::ranges::equal(kinds, config::listener_settings, {}, &ListenerKind::name,
                                   &config::ListenerSetting::name));
  return kinds;
}

}  // namespace penstock::server
