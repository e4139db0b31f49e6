#pragma once

#include <optional>
#include <string_view>

#include "penstock/result.hpp"
#include "store/bill.hpp"

// A ticket lists a hold's charges after a random number. The hold's records are named by the ticket's
// hash, so one that is guessed or altered finds none, and any instance can settle it without a secret.
namespace penstock::policy {

// For a bill that is complete. With a length, it becomes a hold, with its records and its ticket.
// Without, it must need none.
std::optional<Error> set_hold(store::Bill& bill, std::optional<Micros> length);

// Fills `bill` to settle a ticket at `cost`, or at what was charged. A cost of 0 cancels all; any other
// leaves a limit with a cost of its own as it was.
std::optional<Error> read_ticket(std::string_view ticket, std::optional<std::int64_t> cost,
                                 store::Bill& bill);

}  // namespace penstock::policy
