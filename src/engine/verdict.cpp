#include "engine/verdict.hpp"

#include <algorithm>
#include <array>
#include <tuple>

namespace penstock {

std::string_view to_string(Reason reason) {
  constexpr std::array<std::string_view, 4> names{"ok", "limited", "cost_too_high", "store_unavailable"};
  return names.at(static_cast<std::size_t>(reason));
}

int http_status(Reason reason) {
  constexpr std::array<int, 4> statuses{200, 429, 429, 503};
  return statuses.at(static_cast<std::size_t>(reason));
}

namespace engine {
namespace {

constexpr Micros wait_for_store = std::chrono::seconds{1};

// Higher binds harder. Among limits that admit, every wait is zero.
auto tightness(const Verdict::Line& line) {
  const Micros wait = line.wait.value_or(Micros::max());
  return std::tuple(wait, wait == Micros::zero() ? -line.standing.remaining : 0, line.standing.reset_after);
}

}  // namespace

void Verdict::reach(const store::Bill& bill) {
  lines.clear();
  delay = {};
  degraded = bill.failure != store::Failure::none;
  bool denied = false;
  for (const store::Charge& charge : bill.charges) {
    const bool enforced = charge.group == 0;
    if (!charge.counted) {
      denied = denied || (enforced && charge.on_store_error == store::FailureMode::deny);
      continue;
    }
    lines.push_back(
        {.charge = &charge,
         .standing =
             standing(charge.rule, charge.taken ? add(charge.rule, charge.seen, charge.cost) : charge.seen),
         .wait = charge.fits ? Micros::zero()
                             : algorithms::retry_after(charge.rule, charge.seen, bill.demand(charge))});
    if (enforced && charge.taken) {
      delay = std::max(delay, algorithms::delay(charge.rule, charge.seen));
    }
  }
  binding = nullptr;
  for (const Line& line : lines) {
    if (line.charge->group == 0 && (binding == nullptr || tightness(line) > tightness(*binding))) {
      binding = &line;
    }
  }
  if (denied) {
    reason = Reason::store_unavailable;
    retry_after = wait_for_store;
  } else if (binding == nullptr || binding->charge->fits) {
    reason = Reason::ok;
    retry_after = Micros::zero();
  } else {
    reason = binding->wait ? Reason::limited : Reason::cost_too_high;
    retry_after = binding->wait;
  }
}

}  // namespace engine
}  // namespace penstock
