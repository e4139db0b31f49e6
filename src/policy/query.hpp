#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "penstock/limiter.hpp"
#include "policy/policy.hpp"
#include "store/bill.hpp"

namespace penstock::policy {

// Turns one request into the charges that apply to it. Call start(), then describe the request, then
// add_to(). Meant to be used again, which allocates nothing. Not thread-safe.
class Query {
 public:
  // `set` must outlive the bill that is written.
  void start(const PolicySet& set);

  // Adds the policies that the routes choose, sets their cost, and supplies the attributes `method`,
  // `host`, `path` and `route` where they are absent. `target` must last until the next start().
  void add_request(std::string_view method, std::string_view target, std::string_view host);

  // In place of add_request().
  void add_policy(PolicyId id);
  void set_cost(std::int64_t cost) { cost_ = cost; }

  // The routes that the request would meet with this method.
  [[nodiscard]] Matches routes_for(std::string_view method) const;
  [[nodiscard]] const Matches& routes() const { return routes_; }

  // Describes the same request from the same address anew, as if it had another method.
  void change_method(std::string_view method);

  // What `{name}` in the request's route stands for, or nothing.
  [[nodiscard]] std::string parameter(std::string_view name) const;

  // Sets the attributes that come from those, where they are absent.
  void supply_parameters();

  void set_attribute(AttributeId id, std::string_view value);
  std::optional<Error> set_named(std::string_view name, std::string_view value);
  void set_ip(const net::IpAddress& ip) { facts_.ip = ip; }

  // For a log that has a host's name in place of its address. It is counted by that name.
  void set_client_name(std::string_view name) {
    facts_.ip = net::IpAddress();
    facts_.values[ip_attribute] = name;
  }

  [[nodiscard]] const std::vector<PolicyId>& policies() const { return policies_; }
  [[nodiscard]] const Facts& facts() const { return facts_; }

  // The route of the request as it was sent, whatever method it has been changed to since.
  [[nodiscard]] const Route* own_route() const { return own_route_; }

  // Returns the attribute that is missing, if one is.
  std::optional<AttributeId> append_subject(std::string& out, const Policy& policy, const Limit& limit) const;

  struct Choice {
    const Tier* tier;
    LiveTable::Entry live;  // If a live override chose it. This keeps the tier alive.
  };
  [[nodiscard]] Choice choose(const Policy& policy, const Limit& limit, Instant now) const;

  // Adds the charges that `bill` lacks, and leaves all at the higher cost. After an error the bill must
  // not be submitted.
  std::optional<Error> add_to(store::Bill& bill);

  // All of the above, for a check that is given whole; it clears the bill first. Attributes that no policy
  // reads are ignored.
  std::optional<Error> resolve(const PolicySet& set, const Check& check, store::Bill& bill);
  std::optional<Error> resolve(const PolicySet& set, std::string_view policy,
                               std::span<const penstock::Attribute> attributes, std::int64_t cost,
                               store::Bill& bill);

 private:
  struct Terms {
    std::int64_t cost;
    std::uint8_t group;  // If the policy is a shadow.
  };

  void follow_routes(std::string_view method);
  std::optional<Error> add_policy_to(store::Bill& bill, PolicyId id, Terms like, std::size_t earlier);

  const PolicySet* set_ = nullptr;
  std::vector<PolicyId> policies_;
  Facts facts_;
  std::int64_t cost_ = 1;
  std::string method_;
  std::string host_;
  std::string path_;
  std::string_view sent_path_;  // Borrowed from the request.
  Matches routes_;
  const Route* own_route_ = nullptr;
  bool method_changed_ = false;
  std::string subject_;
};

}  // namespace penstock::policy
