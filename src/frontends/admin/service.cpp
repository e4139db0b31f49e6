#include "frontends/admin/service.hpp"

#include <fmt/core.h>

#include "base/log.hpp"

namespace penstock::server::admin {

bool AdminService::serves(std::string_view path) {
  const std::initializer_list<std::string_view> paths{"/v1/explain", "/v1/reset",     "/v1/block",
                                                      "/v1/unblock", "/v1/overrides", "/v1/overrides/remove"};
  return std::ranges::find(paths, path) != paths.end();
}

bool AdminService::post(std::string_view path, std::string_view body, std::string caller) {
  const auto handle = [&](std::string_view own_path, void (AdminService::*action)(const AdminRequest&),
                          std::initializer_list<std::string_view> fields) {
    if (path != own_path) {
      return false;
    }
    caller_ = std::move(caller);
    set_ = context_.shared_policies();
    items_.clear();
    const Result<AdminRequest> request = AdminRequest::parse(body, fields);
    if (const std::optional<Error> error = request ? request->describe(*set_, resolver()) : request.error()) {
      answer_(*error);
    } else {
      (this->*action)(*request);
    }
    return true;
  };
  return handle("/v1/explain", &AdminService::explain, {"attributes", "policy", "limit"}) ||
         handle("/v1/reset", &AdminService::reset, {"attributes", "policy", "limit"}) ||
         handle("/v1/block", &AdminService::block, {"attributes", "policy", "for", "note"}) ||
         handle("/v1/unblock", &AdminService::unblock, {"attributes", "policy"}) ||
         handle("/v1/overrides", &AdminService::set_overrides,
                {"attributes", "policy", "limits", "for", "note"}) ||
         handle("/v1/overrides/remove", &AdminService::remove_overrides,
                {"attributes", "policy", "limit", "id"});
}

void AdminService::log_change(std::string_view what) const {
  log::info(fmt::format("admin: {} {}", caller_, what));
}

}  // namespace penstock::server::admin
