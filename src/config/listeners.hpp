#pragma once

#include <array>
#include <string_view>

namespace penstock::config {

// Declares a listener's key under `listen`, its flag `--NAME` and its variable `PENSTOCK_NAME`.
// frontends/listeners.cpp says what serves it.
struct ListenerSetting {
  enum class Access : std::uint8_t {
    own_token,  // It has a variable PENSTOCK_NAME_TOKEN.
    api_token,  // Unless the file guards it otherwise, it takes the token of `api`.
    open,       // It faces the public, and takes only an address.
  };

  std::string_view name;
  std::string_view help;
  Access access;
  std::string_view default_address = "off";
};

inline constexpr std::array listener_settings{
    ListenerSetting{"api", "Where decisions are served", ListenerSetting::Access::own_token,
                    "127.0.0.1:8080"},
    ListenerSetting{"admin", "Where health is served", ListenerSetting::Access::own_token, "127.0.0.1:9080"},
    ListenerSetting{"proxy", "Where the reverse proxy listens", ListenerSetting::Access::open},
    ListenerSetting{"grpc", "Where Envoy's rate limit service is served", ListenerSetting::Access::api_token},
    ListenerSetting{"resp", "Where CL.THROTTLE is served to Redis clients",
                    ListenerSetting::Access::api_token},
};

}  // namespace penstock::config
