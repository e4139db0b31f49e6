#pragma once

#include <boost/json/object.hpp>
#include <optional>
#include <string>
#include <vector>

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

  // `fields` are those that this endpoint takes.
  static Result<AdminRequest> parse(std::string_view body, std::initializer_list<std::string_view> fields);

  // Starts `resolver` with the attributes. Fails on an unknown attribute or name.
  [[nodiscard]] std::optional<Error> describe(const policy::PolicySet& set, policy::Resolver& resolver) const;

  // Returns the subject of a live override. Call describe() first.
  [[nodiscard]] std::string subject(const policy::PolicySet& set, const policy::Resolver& resolver) const;

  // Whether the request allows this policy, and the policy reads each attribute that is not built in.
  [[nodiscard]] bool applies_to(const policy::PolicySet& set, const policy::Policy& candidate) const;
};

// RFC 3339, or null.
boost::json::value to_json(std::optional<Instant> time);
boost::json::object to_json(const policy::LiveOverride& entry);

}  // namespace penstock::server::admin
