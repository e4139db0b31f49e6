#include "engine/verdict.hpp"

#include <algorithm>
#include <array>
#include <tuple>

namespace penstock {

std::string_view to_string(Reason reason) {
  constexpr std::array<std::string_view, 5> names{"ok", "limited", "cost_too_high", "store_unavailable",
                                                  "blocked"};
  return names.at(static_cast<std::size_t>(reason));
}

int http_status(Reason reason) {
  constexpr std::array<int, 5> statuses{200, 429, 429, 503, 429};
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

Verdict::Line line_of(const store::Bill& bill, const store::Charge& charge, Micros blocked) {
  Verdict::Line line{
      .charge = &charge,
      .standing = standing(charge.rule, charge.after()),
      .wait = charge.fits ? Micros::zero() : retry_after(charge.rule, charge.seen, bill.demand(charge))};
  if (blocked > Micros::zero()) {
    line.wait = line.wait ? std::optional{std::max(*line.wait, blocked)} : std::nullopt;
    line.standing = {
        .remaining = 0,
        .reset_after = line.standing.remaining > 0 ? blocked : std::max(blocked, line.standing.reset_after)};
  }
  return line;
}

}  // namespace

Micros blocked_for(const store::Bill& bill, std::size_t index) {
  Micros left = bill.charges[index].barred_for;
  if (index + 2 < bill.charges.size() &&
      bill.charges[index + 1].rule.algorithm == algorithms::Algorithm::held) {
    const store::Charge& block = bill.charges[index + 2];
    const algorithms::State state = block.counted ? block.after() : algorithms::State{};
    if (const auto* mark = std::get_if<algorithms::MarkState>(&state)) {
      left = std::max(left, mark->until - mark->at);
    }
  }
  return left;
}

bool Verdict::Line::binds_harder_than(const Line& other) const { return tightness(*this) > tightness(other); }

void Verdict::reach(const store::Bill& bill, bool terse) {
  lines.clear();
  delay = {};
  degraded = bill.failure != store::Failure::none;
  binding = nullptr;
  if (terse && std::ranges::all_of(bill.charges, &store::Charge::taken)) {
    reason = Reason::ok;
    retry_after = Micros::zero();
    return;
  }
  bool denied = false;
  Micros longest_block{};
  for (std::size_t i = 0; i < bill.charges.size(); ++i) {
    const store::Charge& charge = bill.charges[i];
    const bool enforced = charge.group == 0;
    denied = denied || (enforced && !charge.counted && charge.on_store_error == store::FailureMode::deny);
    if (!is_limit(charge.rule.algorithm)) {
      continue;
    }
    const Micros blocked = blocked_for(bill, i);
    longest_block = std::max(longest_block, blocked);
    if (charge.counted) {
      lines.push_back(line_of(bill, charge, blocked));
    }
    if (enforced && charge.taken && !charge.peek) {
      delay = std::max(delay, algorithms::delay(charge.rule, charge.seen));
    }
  }
  for (const Line& line : lines) {
    if (line.charge->group == 0 && (binding == nullptr || line.binds_harder_than(*binding))) {
      binding = &line;
    }
  }
  retry_after = binding != nullptr ? binding->wait : Micros::zero();
  if (denied) {
    reason = Reason::store_unavailable;
    retry_after = wait_for_store;
  } else if (!retry_after) {
    reason = Reason::cost_too_high;
  } else if (longest_block > Micros::zero()) {
    reason = Reason::blocked;
    retry_after = std::max(*retry_after, longest_block);
  } else {
    reason = retry_after == Micros::zero() ? Reason::ok : Reason::limited;
  }
}

}  // namespace engine
}  // namespace penstock
