#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "penstock/limiter.hpp"
#include "policy/policy.hpp"
#include "store/transaction.hpp"

namespace penstock::policy {

// A request may be resolved again under another method. Where that method came from decides the costs.
enum class MethodSource : std::uint8_t {
  named,    // The request names the method, so every limit gets the higher cost.
  guessed,  // The body could hide the method, so only the route's own limits get its cost.
};

// Turns one request into the limits that apply to it. Call start(), describe the request, then call add_to().
// Reusing a resolver allocates nothing. Not thread-safe.
class Resolver {
 public:
  // From now on fills in each limit's provenance, which only a server reports.
  void keep_provenance() { keeps_provenance_ = true; }

  // `set` must outlive the transaction that is filled.
  void start(const PolicySet& set);

  // Adds the policies that the routes choose, sets their cost, and supplies the attributes `method`,
  // `host`, `path` and `route` where they are absent. `target` must last until the next start().
  void add_request(std::string_view method, std::string_view target, std::string_view host);

  // Call this after add_request() for a CORS preflight. It carries no credentials, so the limits that need
  // them are left out. With `cors`, only the `always` policies count it.
  void treat_as_preflight();

  // A caller that names its policies uses these two in place of add_request().
  void add_policy(PolicyId id);
  void set_cost(std::int64_t cost) { cost_ = cost; }

  // The routes that the request would meet with this method.
  [[nodiscard]] Matches routes_for(std::string_view method);
  [[nodiscard]] const Matches& routes() const { return routes_; }

  // Describes the same request from the same address anew, as if it had another method.
  void change_method(std::string_view method);

  // What `{name}` in the request's route stands for, or nothing.
  [[nodiscard]] std::string parameter(std::string_view name) const;

  // Fills absent attributes from route parameters.
  void supply_parameters();

  void set_attribute(AttributeId id, std::string_view value);
  void set_list(AttributeId id, std::span<const std::string> items);

  // These two take a value from a subject: one that is clean already, and one of which only the hash is
  // known.
  void set_clean(AttributeId id, std::string_view value) { attribute_values_.values[id] = value; }
  void set_hashed(AttributeId id, std::string_view hash);

  // Makes `fallback: skip` count by the address instead. It is for a request whose attributes are absent only
  // because nobody asked for them, which a client could bring about.
  void forbid_skipping() { may_skip_ = false; }

  // Marks an attribute whose value is not known yet. add_to() leaves out the limits that it could change.
  void set_pending(AttributeId id) { attribute_values_.pending.push_back(id); }

  std::optional<Error> set_named(std::string_view name, std::string_view value);
  void set_ip(const net::IpAddress& ip) { attribute_values_.ip = ip; }

  // Counts the client by its host name, for a log that has the name in place of the address.
  void set_client_name(std::string_view name) {
    attribute_values_.ip = net::IpAddress();
    attribute_values_.values[ip_attribute] = name;
  }

  [[nodiscard]] std::int64_t cost_in(std::string_view unit) const {
    return unit.empty() ? cost_ : find_amount(units_, unit).value_or(0);
  }
  [[nodiscard]] const std::vector<PolicyId>& policies() const { return policies_; }
  [[nodiscard]] const AttributeValues& attribute_values() const { return attribute_values_; }

  // The route of the request as it was sent, whatever method it has been changed to since.
  [[nodiscard]] const Route* own_route() const { return own_route_; }

  // Appends the limit's subject for this request. Returns the attribute that is missing, if one is.
  std::optional<AttributeId> append_subject(std::string& out, const Policy& policy, const Limit& limit) const;

  // The numbers that apply to this request.
  struct Choice {
    const LimitValues* values;
    LiveTable::Entry live{};                // Set if a live override chose them. It keeps them alive.
    bool takes_count = false;               // The count comes from the limit's `count_from` attribute.
    std::optional<std::int64_t> overage{};  // It replaces that of `values`.

    [[nodiscard]] store::NumbersSource source() const;
  };
  [[nodiscard]] Choice choose(const Policy& policy, const Limit& limit, Instant now);

  // Gives a copy of the chosen values' rule the overage, the count and the anchor that this request has.
  std::optional<Error> complete_rule(const Limit& limit, const Choice& choice, algorithms::Rule& rule) const;

  // The operator's block that applies to this request under a policy, or null.
  [[nodiscard]] LiveTable::Entry find_block(const Policy& policy, Instant now);

  // Adds the limits that the Charge lacks. After a missing attribute the transaction is as it was, and after
  // any other error it must not be submitted.
  std::optional<Error> add_to(store::Transaction& transaction, MethodSource source = MethodSource::named);

  // If add_to() failed because an attribute is missing, this is its message without the remedy.
  [[nodiscard]] const std::string& missing_attribute() const { return missing_attribute_; }
  [[nodiscard]] AttributeId missing_attribute_id() const { return missing_attribute_id_; }

  // These two run every step for a complete check, and fill an empty Charge. They ignore attributes that no
  // policy reads. The first leaves the check's hold and its inline limits to the caller.
  std::optional<Error> resolve(const PolicySet& set, const Check& check, store::Transaction& transaction);
  std::optional<Error> resolve(const PolicySet& set, std::string_view policy,
                               std::span<const penstock::Attribute> attributes, std::int64_t cost,
                               store::Transaction& transaction);

 private:
  // In resolver_routes.cpp, with the public functions that take a request.
  void follow_routes(std::string_view method);
  void add_route(const Route& route);

  [[nodiscard]] Choice choose_from_file(const Limit& limit) const;
  std::optional<Error> take_count(const Limit& limit, algorithms::Rule& rule) const;
  std::optional<Error> take_anchor(const Limit& limit, algorithms::Rule& rule) const;
  std::optional<Error> append_policy(store::Transaction& transaction, PolicyId id);
  [[nodiscard]] bool needs_pending_attribute(const Policy& policy, const Limit& limit) const;

  // In provenance.cpp.
  static void describe_choice(const Choice& choice, const LiveTable::Entry& block,
                              store::Provenance& provenance);
  void describe_attributes(const Policy& policy, std::span<store::LimitRequest> limits) const;

  // Returns the error for a limit that lacks an attribute, or nothing if the limit is only left out.
  std::optional<Error> on_missing(const Policy& policy, const Limit& limit, AttributeId id,
                                  store::Charge& charge);

  const PolicySet* set_ = nullptr;
  std::vector<PolicyId> policies_;
  AttributeValues attribute_values_;
  std::int64_t cost_ = 1;  // In requests.
  Units units_;
  std::string method_;
  std::string host_;
  std::string path_;
  std::string path_with_parameters_;
  std::string_view sent_path_;  // Borrowed from the request.
  Matches routes_;
  const Route* own_route_ = nullptr;
  bool method_changed_ = false;
  bool is_preflight_ = false;
  bool may_skip_ = true;
  bool keeps_provenance_ = false;
  std::vector<AttributeId> in_subjects_;  // What the subjects of the policy that is being added have shown.
  std::string subject_;
  std::string missing_attribute_;
  AttributeId missing_attribute_id_ = 0;
  std::string live_id_;
  RouteTable::Scratch route_scratch_;
};

}  // namespace penstock::policy
