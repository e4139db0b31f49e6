#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algorithms/rule.hpp"
#include "base/string_map.hpp"
#include "policy/attribute.hpp"
#include "policy/client_ip.hpp"
#include "policy/cors.hpp"
#include "policy/cost.hpp"
#include "policy/jwt.hpp"
#include "policy/live.hpp"
#include "policy/lookup.hpp"
#include "policy/refusal.hpp"
#include "policy/routes.hpp"
#include "store/transaction.hpp"

namespace penstock::policy {

struct Limit {
  std::string name;
  std::vector<AttributeId> per{};  // Empty: global.
  OverrideIndex overrides{};       // Those that name this limit.
  LimitValues base{};
  std::optional<std::int64_t> fixed_cost{};
  std::vector<Micros> block_steps{};  // Empty if the limit has no block.
  Micros forget_after{};
  std::optional<AttributeId> count_from{};
  std::optional<AttributeId> anchor_from{};
  std::string unit{};  // Empty for requests.
  store::Percentages notify{};
  std::vector<AttributeId> reads{};  // Every attribute that its subject, count, anchor and overrides use.
};

struct Policy {
  std::string name;
  std::vector<Limit> limits{};
  bool shadow = false;
  Fallback fallback = Fallback::none;
  bool resettable = false;  // Callers of `api` may reset and refund its limits.
  store::FailureMode on_store_error = store::FailureMode::allow;
  store::StoreId store = store::default_store;
  std::vector<AttributeId> reads{};          // Every attribute that its subjects and overrides use.
  std::shared_ptr<const Refusal> refusal{};  // Null: the policy set's.

  // The error's message reads `cause; remedy`.
  [[nodiscard]] Result<const Limit*> find_limit(std::string_view limit) const;
};

// Adds the request for one subject on one limit. `values` must have a rule. `cost` is in the limit's unit,
// and may be 0.
store::LimitRequest& add_limit(store::Transaction& transaction, const Policy& policy, const Limit& limit,
                               const LimitValues& values, std::string_view subject, std::int64_t cost);

struct LimitSummary;

// Limits that a front end reads from files of its own, and that are reloaded with the policies.
class ExternalLimits {
 public:
  virtual ~ExternalLimits() = default;
  virtual void for_each_limit(const std::function<void(const LimitSummary&)>& visit) const = 0;
};

struct HeaderStyles {
  bool x_ratelimit = true;
  int ietf_draft = 0;  // 11, 12, or 0 for none.
};

// The stores that are open. They do not change on a reload.
struct StoreNames {
  StringMap<store::StoreId> ids;  // By the names under `stores`.
  // What a ticket calls each store, since instances may number them differently.
  std::vector<std::string> by_id{"@memory", ""};
};

struct EnvoyOptions {
  bool count_refused = false;
  bool rate_headers = true;
};

// A compiled policy file. Immutable once loaded, and so shared between threads.
struct PolicySet {
  PolicySet();

  std::vector<Attribute> attributes;
  std::vector<Policy> policies;
  StringMap<AttributeId> attribute_ids;
  StringMap<PolicyId> policy_ids;
  std::vector<PolicyId> always;
  StoreNames stores;
  std::vector<std::string> units{std::string(default_unit)};  // Every unit that some limit has.
  std::optional<net::HttpService> events;
  RouteTable routes;
  ClientIp client_ip;
  JwtRules jwt;
  std::vector<Source> jwt_sources{{.kind = Source::Kind::bearer}};
  bool reads_bodies = false;     // Some attribute comes from a request's body.
  bool method_overrides = true;  // The app may let a request name another method.
  std::vector<Lookup> lookups;
  HeaderStyles headers;
  Refusal refusal;
  std::optional<Cors> cors;
  std::shared_ptr<const ExternalLimits> envoy;  // Null if there are no files of Envoy's service.
  EnvoyOptions envoy_options;
  bool allows_inline_limits = true;
  bool serves_throttles = false;  // CL.THROTTLE is on, and its keys count as a policy of their own.
  store::FailureMode resp_on_store_error = store::FailureMode::allow;
  Fingerprinter fingerprinter;
  std::string file_hash;  // The first 16 hexadecimal digits of the policy file's SHA-256.
  // The live overrides are the one part that changes, and they outlive a reload.
  std::shared_ptr<LiveTable> live = std::make_shared<LiveTable>();

  // Appends `name=value` for an attribute that is present, with the value escaped.
  void append_subject_part(std::string& out, AttributeId id, const AttributeValues& attribute_values) const;

  // The id of the attribute with this name, which is added if it is new.
  AttributeId intern(std::string_view name);

  // The error's message reads `cause; remedy`.
  [[nodiscard]] Result<PolicyId> find_policy(std::string_view name) const;

  // Checks a cost's amounts, and that each unit is one of the file's or of `more_units`. So a misspelt unit
  // cannot switch a limit off.
  [[nodiscard]] std::optional<Error> check_units(UnitAmounts amounts,
                                                 std::vector<std::string_view> more_units = {}) const;
};

}  // namespace penstock::policy
