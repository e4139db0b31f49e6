#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "algorithms/rule.hpp"
#include "base/string_map.hpp"
#include "policy/attribute.hpp"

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
  std::shared_ptr<const std::vector<Condition>> when{};  // Null for the base, and for a live override.
  std::optional<algorithms::Rule> rule{};                // Empty: unlimited.
  std::string key_suffix{};                              // What follows the subject in a key.

  [[nodiscard]] std::string describe_when() const;
};

// `}:<limit>:<algorithm><window>:v1`, so that a change of any of them starts clean.
std::string key_suffix(std::string_view limit, const algorithms::Rule& rule);

// A limit's overrides, filed by the values that they name, so that finding one does not take longer as
// they grow in number.
class Tiers {
 public:
  void add(Tier tier);

  // The first whose conditions hold, or nullptr.
  [[nodiscard]] const Tier* find(const Facts& facts) const;

  [[nodiscard]] const std::vector<Tier>& all() const { return tiers_; }

 private:
  using Indexes = std::vector<std::uint32_t>;

  // The tiers filed under one attribute; for `ip`, under ranges of one length.
  struct Drawer {
    AttributeId attribute;
    int bits;
    StringMap<Indexes> by_value;
  };

  // The lists in which a condition would file its tier. They stay valid only while `visit` runs.
  template <typename Visit>
  void for_each_list(const Condition& condition, Visit visit);

  std::vector<Tier> tiers_;
  std::vector<Drawer> drawers_;
};

}  // namespace penstock::policy
