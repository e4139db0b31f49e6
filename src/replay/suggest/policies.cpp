#include "replay/suggest/policies.hpp"

#include "base/text.hpp"

namespace penstock::replay {
namespace {

// The ends of the paths that take credentials. `*login*` and `*signin*` would also take /bloginfo and
// /assigning.
constexpr std::string_view login_paths =
    "wp-login.php xmlrpc.php login login/* login* *login *login.* log-in log_in logon logon.* "
    "signin signin/* signin.* *signin sign-in sign-in/* sign_in session sessions token token/refresh "
    "access_token auth authenticate j_security_check otp 2fa mfa two-factor* "
    "*password* password/** password-reset/** password_reset/** reset-password/**";

constexpr std::string_view common_extensions = "css js png jpg svg webp ico woff2";

// A path is also matched as it was sent, so the capitals that cameras write need routes of their own.
constexpr std::string_view other_extensions =
    "mjs map wasm webmanifest jpeg gif avif bmp woff ttf otf eot mp3 mp4 m4s webm ogg swf JPG JPEG PNG GIF";

}  // namespace

const std::vector<RouteTemplate>& route_templates() {
  static const std::vector<RouteTemplate> templates = [] {
    std::vector<RouteTemplate> routes;
    const auto add = [&](const std::string& start, std::string_view ends, PolicyKind kind, bool is_common) {
      while (!ends.empty()) {
        routes.push_back({start + std::string(take_until(ends, ' ')), kind, is_common});
      }
    };
    add("POST /**/", login_paths, login_kind, false);
    add("GET /**/*.", common_extensions, static_kind, true);
    add("GET /**/*.", other_extensions, static_kind, false);
    add("GET /", "_next/image", static_kind, false);
    add("/", "**", default_kind, true);
    return routes;
  }();
  return templates;
}

}  // namespace penstock::replay
