#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "penstock/limiter.hpp"
#include "policy/policy.hpp"
#include "store/bill.hpp"

namespace penstock::policy {

// Turns one request into the charges that apply to it. Call start(), then describe the request, then
// write(). Meant to be used again, which allocates nothing. Not thread-safe.
class Query {
 public:
  // `set` must outlive the bill that is written.
  void start(const PolicySet& set);

  // Adds the policies that the routes choose, sets their cost, and supplies the attributes `method`,
  // `host`, `path` and `route` where they are absent.
  void add_request(std::string_view method, std::string_view target, std::string_view host);

  void set_attribute(AttributeId id, std::string_view value);
  void set_ip(const net::IpAddress& ip) { facts_.ip = ip; }

  [[nodiscard]] const std::vector<PolicyId>& policies() const { return policies_; }
  [[nodiscard]] const Facts& facts() const { return facts_; }

  // Clears `bill` and fills it. On an error it must not be submitted.
  std::optional<Error> write(store::Bill& bill) const;

  // All of the above, for a check that is given whole. Attributes that no policy reads are ignored.
  std::optional<Error> resolve(const PolicySet& set, const Check& check, store::Bill& bill);

 private:
  void add_policy(PolicyId id);
  std::optional<Error> set_named(std::string_view name, std::string_view value);

  // Returns the attribute that is missing, if one is.
  std::optional<AttributeId> append_subject(std::string& out, const Policy& policy, const Limit& limit) const;

  const PolicySet* set_ = nullptr;
  std::vector<PolicyId> policies_;
  Facts facts_;
  std::int64_t cost_ = 1;
  std::string method_;
  std::string host_;
  std::string path_;
};

}  // namespace penstock::policy
