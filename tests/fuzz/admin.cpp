// What an operator sends to the admin port, and what other instances leave in Redis.

#include <boost/json/serialize.hpp>

#include "frontends/admin/caveats.hpp"
#include "server/refusal_report.hpp"
#include "targets.hpp"

namespace penstock::fuzz {
namespace {

using server::admin::AdminRequest;

// Returns the request's `context`, if the request is valid.
std::optional<std::string> look_up(const std::string& body) {
  constexpr std::array<std::string_view, 3> fields{"attributes", "subject", "query"};
  const policy::PolicySet& set = context().policies();
  policy::Resolver resolver;
  Result<AdminRequest> request = AdminRequest::parse(body, fields, set);
  if (!request || request->has_bare_value() || request->resolve(set, resolver)) {
    return std::nullopt;
  }
  server::admin::Caveats caveats(set, *request, resolver.attribute_values());
  for (const policy::Policy& policy : set.policies) {
    caveats.examine_unreached(policy, resolver);
    for (const policy::Limit& limit : policy.limits) {
      caveats.examine(policy, limit, resolver.choose(policy, limit, system_now()));
    }
  }
  return request->context;
}

std::string body_with(std::string_view field, std::string_view text) {
  return serialize(boost::json::object{{field, text}});
}

}  // namespace

void admin_look_up(std::string_view bytes) {
  for (const std::string& body :
       {std::string(bytes), body_with("subject", bytes), body_with("query", bytes)}) {
    if (const std::optional<std::string> written = look_up(body)) {
      require(look_up(body_with("subject", *written)) == written,
              "what a look-up answers with names the same subject again");
    }
  }
}

void refusal_report(std::string_view bytes) {
  constexpr std::size_t max_bytes = 2048;
  if (Result<engine::RefusalList> list = server::read_refusal_report(bytes)) {
    const std::string report =
        server::write_refusal_report({engine::merge_refusals(std::move(list->refusals))}, max_bytes);
    require(report.size() <= max_bytes && server::read_refusal_report(report),
            "a written report fits, and can be read");
  }
}

}  // namespace penstock::fuzz
