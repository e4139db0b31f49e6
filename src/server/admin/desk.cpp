#include "server/admin/desk.hpp"

#include <fmt/core.h>

#include "base/log.hpp"

namespace penstock::server::admin {

bool Desk::serves(std::string_view path) {
  const std::initializer_list<std::string_view> paths{"/v1/explain", "/v1/reset",     "/v1/block",
                                                      "/v1/unblock", "/v1/overrides", "/v1/overrides/remove"};
  return std::ranges::find(paths, path) != paths.end();
}

bool Desk::post(std::string_view path, std::string_view body, std::string caller) {
  const auto handle = [&](std::string_view own_path, void (Desk::*action)(const Order&),
                          std::initializer_list<std::string_view> fields) {
    if (path != own_path) {
      return false;
    }
    caller_ = std::move(caller);
    set_ = site_.shared_policies();
    items_.clear();
    const Result<Order> order = Order::parse(body, fields);
    if (const std::optional<Error> error = order ? order->describe(*set_, query()) : order.error()) {
      answer_(*error);
    } else {
      (this->*action)(*order);
    }
    return true;
  };
  return handle("/v1/explain", &Desk::explain, {"attributes", "policy", "limit"}) ||
         handle("/v1/reset", &Desk::reset, {"attributes", "policy", "limit"}) ||
         handle("/v1/block", &Desk::block, {"attributes", "policy", "for", "note"}) ||
         handle("/v1/unblock", &Desk::unblock, {"attributes", "policy"}) ||
         handle("/v1/overrides", &Desk::set_overrides, {"attributes", "policy", "limits", "for", "note"}) ||
         handle("/v1/overrides/remove", &Desk::remove_overrides, {"attributes", "policy", "limit", "id"});
}

void Desk::log_change(std::string_view what) const { log::info(fmt::format("admin: {} {}", caller_, what)); }

}  // namespace penstock::server::admin
