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

// The limit with the highest value binds. Limits that admit have no wait.
auto tightness(const Verdict::Line& line) {
  const Micros wait = line.wait.value_or(Micros::max());
  return std::tuple(wait, wait == Micros::zero() ? -line.remaining.count : 0, line.remaining.reset_after);
}

Verdict::Line line_of(const store::Transaction& transaction, const store::LimitRequest& limit,
                      const store::LimitResult& result, Micros blocked) {
  const algorithms::Rule& rule = result.rule(limit);
  Verdict::Line line{.request = &limit,
                     .result = &result,
                     .remaining = of(rule).remaining(rule, result.after(limit)),
                     .wait = result.allowed
                                 ? Micros::zero()
                                 : of(rule).retry_after(rule, result.before, transaction.demand(limit))};
  // A cost that is too high only for this instance's share fits again once the store is back.
  if (!line.wait && limit.cost <= limit.rule.capacity) {
    line.wait = wait_for_store;
  }
  if (blocked > Micros::zero()) {
    line.wait = line.wait ? std::optional{std::max(*line.wait, blocked)} : std::nullopt;
    line.remaining = {
        .count = 0,
        .reset_after = line.remaining.count > 0 ? blocked : std::max(blocked, line.remaining.reset_after)};
  }
  return line;
}

}  // namespace

bool Verdict::Line::binds_harder_than(const Line& other) const { return tightness(*this) > tightness(other); }

void Verdict::derive(const store::Transaction& transaction, const store::Outcome& outcome, bool terse) {
  lines.clear();
  delay = {};
  degraded = outcome.failure != store::StoreFailure::none;
  binding = nullptr;
  if (terse && std::ranges::all_of(outcome.limits, &store::LimitResult::charged)) {
    reason = Reason::ok;
    retry_after = Micros::zero();
    return;
  }
  bool denied = false;
  Micros longest_block{};
  for (std::size_t i = 0; i < outcome.limits.size(); ++i) {
    const store::LimitRequest& limit = transaction.limits[i];
    const store::LimitResult& result = outcome.limits[i];
    denied = denied || (limit.enforced() && !result.read && limit.on_store_error == store::FailureMode::deny);
    const Micros blocked = result.blocked_for(limit);
    longest_block = std::max(longest_block, blocked);
    if (result.read) {
      lines.push_back(line_of(transaction, limit, result, blocked));
    }
    if (limit.enforced() && result.charged && !limit.peek) {
      delay = std::max(delay, of(limit.rule).delay(result.rule(limit), result.before));
    }
  }
  for (const Line& line : lines) {
    if (line.request->enforced() && (binding == nullptr || line.binds_harder_than(*binding))) {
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
