#include "frontends/resp/throttle.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.hpp"

namespace penstock::server::resp {
namespace {

using algorithms::Gcra;
using algorithms::Wide;

Error cell_error(std::string_view text) {
  return {"bad_request", "Cell error: Store error: " + std::string(text)};
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  text.remove_prefix(text.size() > 1 && text[0] == '+' && text[1] != '-' ? 1 : 0);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional{number} : std::nullopt;
}

// Truncates to milliseconds, and then rounds up to seconds.
std::int64_t seconds_of(std::int64_t nanoseconds) { return (nanoseconds / 1'000'000 + 999) / 1000; }

void append_numbers(std::string& out, const std::array<std::int64_t, 5>& numbers) {
  std::array<char, 128> text;
  char* end = std::ranges::copy(std::string_view("*5\r\n"), text.begin()).out;
  for (const std::int64_t number : numbers) {
    *end++ = ':';
    if (number >= 0 && number < 10) {
      *end++ = static_cast<char>('0' + number);
    } else {
      end = std::to_chars(end, end + 20, number).ptr;
    }
    *end++ = '\r';
    *end++ = '\n';
  }
  out.append(text.begin(), end);
}

}  // namespace

Result<Throttle> read_throttle(const Words& words) {
  if (words.size() != 5 && words.size() != 6) {
    return cell_error("Usage: cl.throttle <key> <max_burst> <count per period> <period> [<quantity>]");
  }
  std::array<std::int64_t, 4> numbers{0, 0, 0, 1};
  for (std::size_t i = 2; i < words.size(); ++i) {
    const std::optional<std::int64_t> number = parse_integer(words[i]);
    if (!number) {
      return cell_error("Couldn't parse as integer: " + printable(words[i], 64));
    }
    numbers.at(i - 2) = *number;
  }
  const auto [max_burst, count, period, quantity] = numbers;
  if (max_burst < 0 || max_burst >= algorithms::max_count) {
    return cell_error("max_burst is out of range; use 0 to 999999999999");
  }
  if (count < 0 || period < 0) {
    return cell_error("The count or the period is negative; use 1 or more");
  }
  const Wide period_ns = Wide{period} * 1'000'000'000;
  const Wide interval_ns =
      count == 0
          ? 0
          : algorithms::divide_down(std::min(period_ns, Wide{count} * (Gcra::max_level_ns + 1)), count);
  if (interval_ns == 0) {
    return cell_error("Zero rates are not supported");
  }
  if (interval_ns * (max_burst + 1) > Gcra::max_level_ns) {
    return cell_error("This burst takes over 100 years to refill; lower it, or raise the rate");
  }
  Throttle throttle;
  throttle.rule.count = static_cast<std::int64_t>(interval_ns);
  throttle.rule.capacity = max_burst + 1;
  throttle.quantity = std::clamp(quantity, -algorithms::max_count, max_burst + 2);
  return throttle;
}

void fill_job(engine::Job& job, const policy::PolicySet& set, std::string_view key,
              std::string_view key_suffix, const Throttle& throttle) {
  store::Transaction& transaction = job.start();
  job.is_query = throttle.quantity == 0;
  if (throttle.quantity < 0) {
    transaction.operation = store::Credit{};
  } else {
    transaction.charge().dry_run = job.is_query;
  }
  store::LimitRequest& limit =
      transaction.limits.add({.policy = "@throttle",
                              .name = "cell",
                              .rule = throttle.rule,
                              .cost = std::max<std::int64_t>(std::abs(throttle.quantity), 1),
                              .on_store_error = set.resp_on_store_error});
  limit.key.build(
      limit.policy, [&](std::string& out) { policy::append_escaped(out += "key=", key, set.fingerprinter); },
      key_suffix);
}

void append_reply(std::string& out, const engine::Job& job, std::int64_t quantity) {
  const store::LimitRequest& limit = job.transaction().limits[0];
  const store::LimitResult& result = job.outcome().limits.front();
  const algorithms::Rule& rule = result.rule(limit);
  if (job.verdict.reason == Reason::store_unavailable) {
    append_numbers(out, {1, rule.capacity, 0, 1, 1});
    return;
  }
  const std::int64_t before_ns = result.read ? result.before.as<Gcra::State>().level_ns : 0;
  const std::int64_t after_ns = before_ns + Gcra::span_ns(rule, quantity);
  const std::int64_t room_ns = Gcra::span_ns(rule, rule.capacity);
  const bool limited = after_ns > room_ns || quantity > rule.capacity;
  const std::int64_t level_ns = limited ? before_ns : after_ns;
  std::int64_t retry_after = -1;
  if (limited && quantity <= limit.rule.capacity) {
    // A quantity that is too high only for this instance's share fits again once the store is back.
    retry_after =
        quantity <= rule.capacity ? seconds_of(after_ns - room_ns) : ceil_seconds(engine::wait_for_store);
  }
  append_numbers(out,
                 {limited ? 1 : 0, rule.capacity, std::max<std::int64_t>(room_ns - level_ns, 0) / rule.count,
                  retry_after, seconds_of(level_ns)});
}

}  // namespace penstock::server::resp
