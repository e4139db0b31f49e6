#include "policy/ticket.hpp"

#include <fmt/core.h>
#include <sodium.h>

#include <algorithm>
#include <charconv>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "policy/jwt.hpp"

namespace penstock::policy {
namespace {

using algorithms::Algorithm;
using store::Bill;
using store::Charge;

constexpr char version = 1;
constexpr std::size_t nonce_bytes = 16;

Error too_many() {
  return {"too_many_limits",
          fmt::format("this check needs more than {} keys; name fewer policies", store::max_charges)};
}

// One record for each policy and subject, so that each cluster slot and each failure mode has its own.
std::optional<Error> add_records(Bill& bill, std::string_view ticket_bytes, Micros length) {
  static const Fingerprinter unkeyed;
  std::string id;
  unkeyed.append(id, ticket_bytes);
  std::from_chars(id.data(), id.data() + 16, bill.hold_id.low, 16);
  std::from_chars(id.data() + 16, id.data() + 32, bill.hold_id.high, 16);
  bill.holding = true;
  for (std::size_t i = 0, limits = bill.charges.size(); i < limits; ++i) {
    if (keeps_holds(bill.charges[i].rule.algorithm)) {
      bill.charges[i].rule.window = length;
    }
    // A hold whose charge has left the window explains no refusal.
    if (bill.charges[i].rule.algorithm == Algorithm::held && i > 0 &&
        !is_bucket(bill.charges[i - 1].rule.algorithm)) {
      const algorithms::Rule& own = bill.charges[i - 1].rule;
      bill.charges[i].rule.window = std::min(
          length, own.window * (own.algorithm == Algorithm::sliding_counter || own.calendar ? 2 : 1));
    }
    const Charge covered = bill.charges[i];
    if (bill.record_of(covered) < bill.charges.size()) {
      continue;
    }
    const std::string_view key = bill.key(covered);
    const std::string record = fmt::format("{}}}:hold:{}:v1", key.substr(0, key.find('}')), id);
    bill.charges.push_back(
        {.key_offset = static_cast<std::uint32_t>(bill.text.size()),
         .key_size = static_cast<std::uint32_t>(record.size()),
         .policy = covered.policy,
         .name = {},
         .rule = {.algorithm = Algorithm::hold, .count = 1, .window = length, .capacity = 1},
         .group = covered.group,
         .on_store_error = covered.on_store_error,
         .fixed_cost = true});
    bill.text += record;
  }
  return bill.charges.size() > store::max_charges ? std::optional{too_many()} : std::nullopt;
}

void append_text(std::string& out, std::string_view text) {
  append_big_endian(out, std::ssize(text), 2);
  out += text;
}

std::string_view read_text(ByteReader& bytes) {
  return bytes.take(static_cast<std::size_t>(bytes.big_endian(2)));
}

// Returns whether it is one that set_hold() could have written.
bool read_charge(ByteReader& bytes, Bill& bill) {
  Charge charge;
  charge.rule.algorithm = static_cast<Algorithm>(bytes.big_endian(1));
  const std::int64_t flags = bytes.big_endian(1);
  charge.fixed_cost = (flags & 1) != 0;
  charge.on_store_error = (flags & 2) != 0 ? store::FailureMode::deny : store::FailureMode::allow;
  charge.cost = bytes.big_endian(5);
  charge.rule.count = bytes.big_endian(5);
  charge.rule.capacity = bytes.big_endian(5);
  charge.rule.window = Micros{bytes.big_endian(6)};
  const std::string_view calendar = read_text(bytes);
  charge.rule.calendar = calendar.empty() ? std::nullopt : algorithms::Calendar::from_name(calendar);
  const std::string_view key = read_text(bytes);
  const bool repeated =
      std::ranges::any_of(bill.charges, [&](const Charge& other) { return bill.key(other) == key; });
  charge.key_offset = static_cast<std::uint32_t>(bill.text.size());
  charge.key_size = static_cast<std::uint32_t>(key.size());
  bill.text += key;
  bill.charges.push_back(charge);
  const std::size_t brace = key.find('{');
  return !bytes.overrun() && !repeated && charge.rule.algorithm <= Algorithm::held && charge.cost > 0 &&
         charge.rule.window > Micros::zero() && calendar.empty() != charge.rule.calendar.has_value() &&
         brace != std::string_view::npos && key.find('}') != std::string_view::npos &&
         key.find('}') > brace + 1;
}

}  // namespace

std::optional<Error> set_hold(Bill& bill, std::optional<Micros> length) {
  if (!length) {
    const auto counts_slots = [](const Charge& charge) {
      return charge.rule.algorithm == Algorithm::concurrency;
    };
    for (const Charge& charge : bill.charges) {
      if (counts_slots(charge) && charge.group == 0) {
        return Error{
            "hold_required",
            fmt::format("limit '{}' of policy '{}' counts requests in flight, so it must hear when each "
                        "ends; use /v1/check with a hold and /v1/settle, or the proxy",
                        charge.name, charge.policy)};
      }
    }
    std::erase_if(bill.charges, counts_slots);
    return std::nullopt;
  }
  std::string bytes(1 + nonce_bytes, version);
  randombytes_buf(&bytes[1], nonce_bytes);
  append_big_endian(bytes, length->count(), 6);
  for (const Charge& charge : bill.charges) {
    if (charge.rule.algorithm != Algorithm::block) {
      bytes += static_cast<char>(charge.rule.algorithm);
      bytes += static_cast<char>((charge.fixed_cost ? 1 : 0) |
                                 (charge.on_store_error == store::FailureMode::deny ? 2 : 0));
      append_big_endian(bytes, charge.cost, 5);
      append_big_endian(bytes, charge.rule.count, 5);
      append_big_endian(bytes, charge.rule.capacity, 5);
      append_big_endian(bytes, charge.rule.window.count(), 6);
      append_text(bytes, charge.rule.calendar ? charge.rule.calendar->name() : "");
      append_text(bytes, bill.key(charge));
    }
  }
  bill.ticket.resize(sodium_base64_ENCODED_LEN(bytes.size(), sodium_base64_VARIANT_URLSAFE_NO_PADDING));
  sodium_bin2base64(bill.ticket.data(), bill.ticket.size(),
                    reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
                    sodium_base64_VARIANT_URLSAFE_NO_PADDING);
  bill.ticket.resize(bill.ticket.find('\0'));
  return add_records(bill, bytes, *length);
}

std::optional<Error> read_ticket(std::string_view ticket, std::optional<std::int64_t> cost, Bill& bill) {
  if (cost && (*cost < 0 || *cost > algorithms::max_count)) {
    return Error{"bad_cost", fmt::format("cost is {}; use a whole number from 0 to 10^12", *cost)};
  }
  bill.clear();
  bill.purpose = store::Purpose::settle;
  const std::string decoded = decode_base64url(ticket).value_or("");
  ByteReader bytes(decoded);
  bool sound = bytes.take(1 + nonce_bytes).starts_with(version);
  const Micros length{bytes.big_endian(6)};
  sound = sound && length > Micros::zero() && !bytes.overrun();
  while (sound && !bytes.rest().empty()) {
    sound = bill.charges.size() < store::max_charges && read_charge(bytes, bill);
  }
  // A key that the ticket lists cannot also be one of its records, whose names come from its hash.
  if (!sound || add_records(bill, decoded, length)) {
    return Error{"bad_ticket", "this is not a ticket; send the one that the check returned, unchanged"};
  }
  for (Charge& charge : bill.charges) {
    charge.policy = bill.key(charge).substr(0, bill.key(charge).find(':'));
    charge.true_cost = charge.fixed_cost && cost != 0 ? charge.cost : cost.value_or(charge.cost);
  }
  return std::nullopt;
}

}  // namespace penstock::policy
