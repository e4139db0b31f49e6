#pragma once

#include "frontends/admin/request.hpp"

namespace penstock::server::admin {

// The attributes that a look-up lacked, and that could change its answer for one limit.
struct Untested {
  std::vector<std::string> numbers;  // These could choose other numbers, or another subject.
  std::vector<std::string> blocks;   // An operator has blocks on these.
};

// Finds what a look-up cannot test with the attributes that it was given, and puts that into words.
class Caveats {
 public:
  // It borrows all three. `values` are those that the request gave the resolver.
  Caveats(const policy::PolicySet& set, const AdminRequest& request, const policy::AttributeValues& values);

  // Examines a limit that the look-up reached.
  Untested examine(const policy::Policy& policy, const policy::Limit& limit,
                   const policy::Resolver::Choice& choice);

  // Examines the limits that the look-up did not reach, if their policy reads some attribute that was given.
  void examine_unreached(const policy::Policy& policy, const policy::Resolver& resolver);

  // Whether the limit takes its count or its anchor from a value of which only the hash is known.
  [[nodiscard]] bool has_hashed_number(const policy::Limit& limit) const;

  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

  // The notes on the limits that count by a given attribute, but also by one that was not given.
  [[nodiscard]] const std::vector<std::string>& partly_given() const { return partly_given_; }

 private:
  void note(std::string text);

  // Says how the policy file lets the attribute change this limit, or returns nothing if that was tested.
  [[nodiscard]] std::string_view untested_role(const policy::Limit& limit, policy::AttributeId id) const;

  const policy::PolicySet& set_;
  const AdminRequest& request_;
  const policy::AttributeValues& values_;
  std::vector<std::string> notes_;
  std::vector<std::string> partly_given_;
};

}  // namespace penstock::server::admin
