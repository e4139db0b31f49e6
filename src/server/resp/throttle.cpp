#include "server/resp/throttle.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.hpp"

namespace penstock::server::resp {
namespace {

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

// Cut to milliseconds, then rounded up.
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
          : algorithms::divide_down(std::min(period_ns, Wide{count} * (algorithms::max_cell_ns + 1)), count);
  if (interval_ns == 0) {
    return cell_error("Zero rates are not supported");
  }
  if (interval_ns * (max_burst + 1) > algorithms::max_cell_ns) {
    return cell_error("This burst takes over 100 years to refill; lower it, or raise the rate");
  }
  Throttle throttle;
  throttle.rule.count = static_cast<std::int64_t>(interval_ns);
  throttle.rule.capacity = max_burst + 1;
  throttle.quantity = std::clamp(quantity, -algorithms::max_count, max_burst + 2);
  return throttle;
}

void write_bill(store::Bill& bill, const policy::PolicySet& set, std::int64_t database, std::string_view key,
                const Throttle& throttle) {
  bill.clear();
  bill.text += "@throttle:{key=";
  policy::append_escaped(bill.text, key, set.fingerprinter);
  if (database == 0) {
    bill.text += "}:0:v1";
  } else {
    bill.text += "}:" + std::to_string(database) + ":v1";
  }
  bill.purpose = throttle.quantity < 0 ? store::Purpose::credit : store::Purpose::charge;
  bill.dry_run = bill.only_asks = throttle.quantity == 0;
  store::Charge& charge = bill.charges.emplace_back();
  charge.key_size = static_cast<std::uint32_t>(bill.text.size());
  charge.policy = "@throttle";
  charge.name = "cell";
  charge.rule = throttle.rule;
  charge.cost = std::max<std::int64_t>(std::abs(throttle.quantity), 1);
  charge.on_store_error = set.resp_on_store_error;
}

void append_reply(std::string& out, const engine::Job& job, std::int64_t quantity) {
  const store::Charge& charge = job.bill.charges.front();
  const algorithms::Rule& rule = charge.rule;
  if (job.verdict.reason == Reason::store_unavailable) {
    append_numbers(out, {1, rule.capacity, 0, 1, 1});
    return;
  }
  const std::int64_t before_ns = charge.counted ? std::get<algorithms::CellState>(charge.seen).ahead_ns : 0;
  const std::int64_t after_ns = before_ns + cell_span_ns(rule, quantity);
  const std::int64_t room_ns = cell_span_ns(rule, rule.capacity);
  const bool limited = after_ns > room_ns || quantity > rule.capacity;
  const std::int64_t level_ns = limited ? before_ns : after_ns;
  append_numbers(
      out,
      {limited ? 1 : 0, rule.capacity, std::max<std::int64_t>(room_ns - level_ns, 0) / rule.count,
       limited && quantity <= rule.capacity ? seconds_of(after_ns - room_ns) : -1, seconds_of(level_ns)});
}

}  // namespace penstock::server::resp
