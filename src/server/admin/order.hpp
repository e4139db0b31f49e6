#pragma once

#include <boost/json/object.hpp>
#include <optional>
#include <string>
#include <vector>

#include "policy/query.hpp"

namespace penstock::server::admin {

// The body of a request to the admin API.
struct Order {
  std::vector<std::pair<std::string, std::string>> attributes;  // Sorted by name.
  std::optional<std::string> policy;
  std::optional<std::string> limit;
  std::optional<std::string> id;
  std::optional<Micros> length;
  std::string note;
  bool unlimited = false;
  std::vector<std::pair<std::string, std::string>> numbers;  // By limit.

  // `fields` are those that this endpoint takes.
  static Result<Order> parse(std::string_view body, std::initializer_list<std::string_view> fields);

  // Starts `query` with the attributes. Each must be one that the policies know, as must the names.
  [[nodiscard]] std::optional<Error> describe(const policy::PolicySet& set, policy::Query& query) const;

  // The subject of a live override on the attributes, for a query that has been described.
  [[nodiscard]] std::string subject(const policy::PolicySet& set, const policy::Query& query) const;

  // Whether a request under this policy is known by all the attributes.
  [[nodiscard]] bool applies_to(const policy::PolicySet& set, const policy::Policy& candidate) const;
};

// RFC 3339, or null.
boost::json::value to_json(std::optional<Instant> time);
boost::json::object to_json(const policy::LiveOverride& entry);

}  // namespace penstock::server::admin
