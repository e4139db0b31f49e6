#pragma once

#include <boost/json/object.hpp>

#include "base/error.hpp"
#include "policy/resolver.hpp"

namespace penstock::server::admin {

// The body of a request to the admin API.
struct AdminRequest {
  std::vector<std::pair<std::string, std::string>> attributes;  // Sorted by name.
  std::optional<std::string> policy;
  std::optional<std::string> limit;
  std::optional<std::string> id;
  std::optional<Micros> length;
  std::string note;
  bool unlimited = false;
  std::vector<std::pair<std::string, std::string>> numbers;  // By limit.
  std::string subject;                                       // As a live override names it. Set by resolve().

  // `fields` are those that this endpoint takes.
  static Result<AdminRequest> parse(std::string_view body, std::span<const std::string_view> fields);

  // Starts `resolver` with the attributes, and sets `subject`. Fails on an unknown attribute or name.
  [[nodiscard]] std::optional<Error> resolve(const policy::PolicySet& set, policy::Resolver& resolver);

  // Whether the request allows this policy, and the policy reads each attribute that is not built in.
  [[nodiscard]] bool applies_to(const policy::PolicySet& set, const policy::Policy& candidate) const;
};

// Returns the time in RFC 3339 form, or null.
boost::json::value to_json(std::optional<Instant> time);
boost::json::object to_json(const policy::LiveOverride& entry, const policy::PolicySet& set);

}  // namespace penstock::server::admin
