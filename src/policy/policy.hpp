#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algorithms/rule.hpp"
#include "base/string_map.hpp"
#include "policy/attribute.hpp"
#include "policy/client_ip.hpp"
#include "policy/jwt.hpp"
#include "policy/routes.hpp"
#include "store/bill.hpp"

namespace penstock::policy {

// One entry of an override's `when`.
struct Condition {
  AttributeId attribute = 0;
  std::string text{};  // A short form for people, which shows no secret.
  bool if_absent = false;
  StringSet values = StringSet();
  std::vector<net::IpRange> ranges{};  // In place of `values`, for `ip`.

  [[nodiscard]] bool holds(const Facts& facts) const;
};

// A limit's numbers for some callers.
struct Tier {
  std::vector<Condition> when{};
  std::optional<algorithms::Rule> rule{};  // Empty: unlimited.
  std::string key_suffix{};                // What follows the subject in a key.
};

// `}:<limit>:<algorithm><window>:v1`, so that a change of any of them starts clean.
std::string key_suffix(std::string_view limit, const algorithms::Rule& rule);

struct Limit {
  std::string name;
  std::vector<AttributeId> per{};  // Empty: global.
  std::vector<Tier> overrides{};   // Those that name this limit, in order.
  Tier base{};

  [[nodiscard]] const Tier& tier_for(const Facts& facts) const;
};

struct Policy {
  std::string name;
  std::vector<Limit> limits{};
  bool shadow = false;
  bool fallback_to_ip = false;
  store::FailureMode on_store_error = store::FailureMode::allow;
  std::vector<AttributeId> reads{};  // Every attribute that its subjects and overrides use.
};

struct HeaderStyles {
  bool x_ratelimit = true;
  int ietf_draft = 0;  // 11, 12, or 0 for none.
};

// A compiled policy file. Immutable once loaded, and so shared between threads.
struct PolicySet {
  PolicySet();

  std::vector<Attribute> attributes;
  std::vector<Policy> policies;
  StringMap<AttributeId> attribute_ids;
  StringMap<PolicyId> policy_ids;
  std::vector<PolicyId> always;
  RouteTable routes;
  ClientIp client_ip;
  JwtRules jwt;
  std::vector<Source> jwt_sources{{.kind = Source::Kind::bearer}};
  bool reads_bodies = false;  // Some attribute comes from a request's body.
  HeaderStyles headers;
  Fingerprinter fingerprinter;

  // The id of the attribute with this name, which is added if it is new.
  AttributeId intern(std::string_view name);

  // The error's message reads `cause; remedy`.
  [[nodiscard]] Result<PolicyId> find_policy(std::string_view name) const;
};

}  // namespace penstock::policy
