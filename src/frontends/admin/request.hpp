#pragma once

#include <boost/json/object.hpp>

#include "base/error.hpp"
#include "frontends/admin/given_attributes.hpp"
#include "policy/resolver.hpp"

namespace penstock::server::admin {

// The body of a request to the admin API.
struct AdminRequest {
  std::vector<GivenAttribute> attributes;  // Sorted by name.
  std::optional<std::string> policy;
  std::optional<std::string> limit;
  std::optional<std::string> id;
  std::optional<Micros> length;
  std::string note;
  bool was_typed = false;  // The attributes come from a `query`.
  bool unlimited = false;
  std::vector<std::pair<std::string, std::string>> numbers;  // By limit.

  // resolve() sets these.
  std::string subject;  // The attributes that have one value, as a live override names them.
  std::string context;  // The same, with the lists and the attributes that are said to be absent.

  // `fields` are those that this endpoint takes.
  static Result<AdminRequest> parse(std::string_view body, std::span<const std::string_view> fields,
                                    const policy::PolicySet& set);

  // Starts `resolver` with the attributes. Fails on an unknown attribute or name.
  [[nodiscard]] std::optional<Error> resolve(const policy::PolicySet& set, policy::Resolver& resolver);

  [[nodiscard]] bool has_bare_value() const {
    return attributes.size() == 1 && attributes.front().name.empty();
  }
  [[nodiscard]] bool has_single_values() const {
    return std::ranges::none_of(attributes,
                                [](const GivenAttribute& given) { return given.value.empty(); }) &&
           std::ranges::adjacent_find(attributes, {}, &GivenAttribute::name) == attributes.end();
  }
  [[nodiscard]] bool gives(std::string_view name) const {
    return std::ranges::find(attributes, name, &GivenAttribute::name) != attributes.end();
  }

  // Whether the request allows this policy, and the policy reads each attribute that is not built in.
  [[nodiscard]] bool applies_to(const policy::PolicySet& set, const policy::Policy& candidate) const;
};

// Returns the time in RFC 3339 form, or null.
boost::json::value to_json(std::optional<Instant> time);
boost::json::object to_json(const policy::LiveOverride& entry, const policy::PolicySet& set);

}  // namespace penstock::server::admin
