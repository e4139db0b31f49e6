#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

// The policies and routes that `suggest` can propose.
namespace penstock::replay {

// An index into `policy_templates`.
enum PolicyKind : std::uint8_t { default_kind, static_kind, login_kind, perimeter_kind };

// Every policy is measured in a short window of its own, and in the hour.
enum Window : std::uint8_t { short_window, hour_window };
using WindowCounts = std::array<std::int64_t, 2>;  // By Window.

struct PolicyTemplate {
  std::string_view name;
  std::string_view purpose;  // A comment in the file.
  Micros window;             // The short window.
  std::int64_t min_count;    // In the short window. A lower limit would refuse ordinary use.
  bool per_ip;               // The policy counts by address, whatever --per says.

  [[nodiscard]] constexpr Micros length_of(Window which) const {
    return which == short_window ? window : std::chrono::hours{1};
  }
};

inline constexpr std::array<PolicyTemplate, 4> policy_templates{{
    {"default", "Pages and API calls: whatever no other route takes.", std::chrono::minutes{1}, 30, false},
    {"static", "Static files. A browser loads dozens for one page.", std::chrono::minutes{1}, 300, false},
    {"login", "Logins, tokens and password resets, where passwords are guessed.", std::chrono::minutes{15},
     10, true},
    {"perimeter", "All requests of one address, since a client can invent the other subjects.",
     std::chrono::minutes{1}, 300, true},
}};

inline constexpr std::string_view capacity_policy = "capacity";

// The patterns are fixed, so no text from a log ever becomes a route.
struct RouteTemplate {
  std::string match;
  PolicyKind kind;
  bool is_common;  // The route is proposed along with its policy, even if no request of the log met it.
};

// In the order in which they match. The last takes every request.
const std::vector<RouteTemplate>& route_templates();

}  // namespace penstock::replay
