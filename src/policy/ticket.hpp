#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "penstock/result.hpp"
#include "policy/policy.hpp"
#include "store/transaction.hpp"

// A ticket carries all that settling needs, so a hold can be settled on any instance and after a reload.
// docs/reference/formats.md has its layout. Of the policy set, these use only the names of the stores and the
// units.
namespace penstock::policy {

// Gives a Charge a hold of this length, and writes its ticket.
std::optional<Error> open_hold(const PolicySet& set, store::Transaction& transaction, Micros length,
                               std::string& ticket, Micros grace = {});

// For a Charge without a hold: fails if an enforced concurrency limit applies, and removes those in shadow.
std::optional<Error> prepare_without_hold(store::Transaction& transaction);

// A limit whose unit is not given keeps its charge, as does one with a cost of its own. Only a bare 0 cancels
// everything.
struct TrueCost {
  std::optional<std::int64_t> bare{};  // In requests.
  UnitAmounts units{};
};

// Makes an empty transaction settle a ticket.
std::optional<Error> read_ticket(const PolicySet& set, std::string_view ticket, const TrueCost& cost,
                                 store::Transaction& transaction);

// Makes an empty transaction renew a ticket's hold, so that it lasts `length` from now.
std::optional<Error> read_renewal(const PolicySet& set, std::string_view ticket, Micros length,
                                  store::Transaction& transaction);

}  // namespace penstock::policy
