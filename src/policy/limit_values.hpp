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

  [[nodiscard]] bool holds(const AttributeValues& attribute_values) const;
};

// A limit's numbers for some callers.
struct LimitValues {
  std::shared_ptr<const std::vector<Condition>> when{};  // Null for the base, and for a live override.
  std::optional<algorithms::Rule> rule{};                // Empty: unlimited.
  std::string key_suffix{};                              // What follows the subject in a key.
  // An override may leave either out. A live one then takes it from the numbers that it replaces.
  bool gives_rate = false;
  bool gives_overage = false;

  // These two require `when`.
  [[nodiscard]] std::string describe_when() const;
  void append_when(std::string& out) const;
};

// Indexes a limit's overrides by the values that they name, so look-ups do not slow down as they grow.
class OverrideIndex {
 public:
  void add(LimitValues limit_values);

  // Returns the first override whose conditions hold, or nullptr.
  [[nodiscard]] const LimitValues* find(const AttributeValues& attribute_values) const;

  [[nodiscard]] const std::vector<LimitValues>& all() const { return limit_values_; }

 private:
  using Indexes = std::vector<std::uint32_t>;

  // The overrides indexed by one attribute; for `ip`, by one prefix length.
  struct AttributeIndex {
    AttributeId attribute;
    int bits;
    StringMap<Indexes> by_value = StringMap<Indexes>();
  };

  // Visits the index lists for a condition. They are valid only while `visit` runs.
  template <typename Visit>
  void for_each_list(const Condition& condition, Visit visit);

  // Returns the first override under `value` whose conditions hold, or `first` if that is earlier.
  [[nodiscard]] std::size_t first_match(const AttributeIndex& by_attribute, std::string_view value,
                                        const AttributeValues& attribute_values, std::size_t first) const;

  std::vector<LimitValues> limit_values_;
  std::vector<AttributeIndex> attribute_indexes_;
};

}  // namespace penstock::policy
