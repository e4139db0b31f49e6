#include "frontends/admin/service.hpp"

#include "base/log.hpp"

namespace penstock::server::admin {

const std::map<std::string_view, AdminService::Endpoint> AdminService::endpoints{
    {"/v1/explain", {&AdminService::explain, {"attributes", "policy", "limit"}}},
    {"/v1/reset", {&AdminService::reset, {"attributes", "policy", "limit"}}},
    {"/v1/block", {&AdminService::block, {"attributes", "policy", "for", "note"}}},
    {"/v1/unblock", {&AdminService::unblock, {"attributes", "policy"}}},
    {"/v1/overrides", {&AdminService::set_overrides, {"attributes", "policy", "limits", "for", "note"}}},
    {"/v1/overrides/remove", {&AdminService::remove_overrides, {"attributes", "policy", "limit", "id"}}},
};

void AdminService::post(std::string_view path, std::string_view body) {
  if (const std::optional<Error> error = dispatch(endpoints.at(path), body)) {
    answer_(*error);
  }
}

std::optional<Error> AdminService::dispatch(const Endpoint& endpoint, std::string_view body) {
  set_ = context_.shared_policies();
  selected_.clear();
  ASSIGN_OR_RETURN(AdminRequest request, AdminRequest::parse(body, endpoint.fields));
  RETURN_IF_ERROR(request.resolve(*set_, resolver()));
  return (this->*endpoint.action)(request);
}

void AdminService::log_change(std::string_view what) const {
  log::info(fmt::format("admin: {} {}", caller_, what));
}

}  // namespace penstock::server::admin
