#pragma once

#include <optional>
#include <vector>

#include "penstock/decision.hpp"
#include "store/bill.hpp"

namespace penstock::engine {

// A decision that borrows its names from a bill, and so can be made again without allocating.
struct Verdict {
  // A limit that was counted.
  struct Line {
    const store::Charge* charge;
    algorithms::Standing standing;
    std::optional<Micros> wait;  // Zero if it admits; empty if it never can.

    [[nodiscard]] bool admits() const { return wait == Micros::zero(); }
    [[nodiscard]] bool binds_harder_than(const Line& other) const;
  };

  Reason reason = Reason::ok;
  std::optional<Micros> retry_after;
  Micros delay{};
  bool degraded = false;
  std::vector<Line> lines;
  const Line* binding = nullptr;  // The enforced limit that the headers describe, if there is one.

  [[nodiscard]] bool allowed() const { return reason == Reason::ok; }

  // From a bill that has been judged. If `terse`, one whose charges were all taken gets only its reason.
  void reach(const store::Bill& bill, bool terse = false);
};

// How much longer the limit at `index` is blocked, by itself or by an operator.
Micros blocked_for(const store::Bill& bill, std::size_t index);

}  // namespace penstock::engine
