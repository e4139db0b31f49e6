#include "frontends/admin/service.hpp"

#include <boost/json/array.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "server/refusal_report.hpp"

namespace penstock::server::admin {

const std::map<std::string_view, AdminService::Endpoint> AdminService::endpoints{
    {"/v1/explain", {&AdminService::explain, {"attributes", "subject", "query", "policy", "limit"}}},
    {"/v1/reset", {&AdminService::reset, {"attributes", "subject", "policy", "limit"}}},
    {"/v1/block", {&AdminService::block, {"attributes", "subject", "policy", "for", "note"}}},
    {"/v1/unblock", {&AdminService::unblock, {"attributes", "subject", "policy", "limit"}}},
    {"/v1/overrides",
     {&AdminService::set_overrides, {"attributes", "subject", "policy", "limits", "for", "note"}}},
    {"/v1/overrides/remove",
     {&AdminService::remove_overrides, {"attributes", "subject", "policy", "limit", "id"}}},
};

void AdminService::post(std::string_view path, std::string_view body, std::string caller) {
  caller_ = std::move(caller);
  if (const std::optional<Error> error = dispatch(endpoints.at(path), body)) {
    answer_(*error);
  }
}

std::optional<Error> AdminService::dispatch(const Endpoint& endpoint, std::string_view body) {
  set_ = context_.shared_policies();
  selected_.clear();
  ASSIGN_OR_RETURN(AdminRequest request, AdminRequest::parse(body, endpoint.fields, *set_));
  if (!request.has_bare_value()) {
    RETURN_IF_ERROR(request.resolve(*set_, resolver()));
  }
  // An absent attribute or a list may choose the numbers, but an override or a block cannot name one.
  const bool names_entry =
      endpoint.action != &AdminService::explain && endpoint.action != &AdminService::reset;
  if (names_entry && !request.has_single_values()) {
    return Error{"bad_attribute", "the subject has an empty value or a list; give each attribute one value"};
  }
  // The hash of a hash looks right, so a change to it would pass unnoticed.
  for (const GivenAttribute& given : request.attributes) {
    if (endpoint.action != &AdminService::explain && given.form == GivenAttribute::Form::literal &&
        is_hash(given.value) && set_->attributes[set_->attribute_ids.at(given.name)].secret) {
      return make_error("bad_attribute",
                        "the value of {} is a hash; give the secret itself, or give the hash in a subject",
                        quote(given.name));
    }
  }
  return (this->*endpoint.action)(request);
}

void AdminService::list_refusals() {
  refresh_ = context_.refusals().refresh([this] {
    constexpr std::size_t most_shown = 20;
    const RefusalSync::View view = context_.refusals().of_fleet();
    boost::json::array real;
    boost::json::array shadow;
    for (const engine::RecentRefusal& refusal : view.list.refusals) {
      if (boost::json::array& list = refusal.shadow ? shadow : real; list.size() < most_shown) {
        list.emplace_back(server::to_json(refusal));
      }
    }
    answer_(
        boost::json::object{{"refusals", std::move(real)},
                            {"shadow", std::move(shadow)},
                            {"scope", view.covers_fleet ? "fleet" : "instance"},
                            {"instances", view.instances},
                            {"problem", view.problem.empty() ? boost::json::value()
                                                             : boost::json::value(printable(view.problem))}});
  });
}

void AdminService::log_change(std::string_view what) const {
  log::info(fmt::format("admin: {} {}", caller_, what));
}

}  // namespace penstock::server::admin
