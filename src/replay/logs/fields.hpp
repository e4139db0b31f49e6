#pragma once

#include <map>
#include <span>

#include "policy/policy.hpp"

namespace penstock::replay {

// What a replay reads from a line. The attributes' slots follow these.
enum Slot : std::uint8_t {
  time_slot,
  client_slot,
  request_slot,  // A log has either the whole request line, or the next three slots.
  method_slot,
  target_slot,
  query_slot,
  host_slot,
  status_slot,
  forwarded_slot,
  logger_slot,  // Only Caddy names its logger.
  builtin_slots,
};

// Binds a field to a slot. Of the fields with a value, the lowest rank wins.
struct Binding {
  std::size_t slot;
  std::uint8_t rank;
  bool is_ambiguous = false;  // The field may name something else, so it ranks last unless it is an address.
};
using Bindings = std::vector<Binding>;

// Gives a header nginx's name in every format: Caddy's `request.headers.X-Tenant`, Traefik's
// `request_X-Tenant`, Cloudflare's `RequestHeaders.x-tenant` and W3C's `cs(X-Tenant)` are `http_x_tenant`.
std::string normal_name(std::string_view field);

// Which fields of a log fill which slots. Fields go by nginx's names for them, in any format.
class FieldMap {
 public:
  // `chosen` maps an attribute, or one of ip, time, request, method, path, host and status, to its field.
  FieldMap(std::span<const policy::PolicySet* const> sets, const std::map<std::string, std::string>& chosen);

  [[nodiscard]] std::size_t slots() const { return names_.size(); }
  [[nodiscard]] Bindings bind(std::string_view field) const;

  // The attribute must not be built in.
  [[nodiscard]] std::size_t slot_of(const std::string& attribute) const {
    return attribute_slots_.at(attribute);
  }

  // Returns the `client_ip` of the first policy set that has trusted proxies, if one has.
  [[nodiscard]] const std::optional<policy::ClientIp>& client_ip() const { return client_ip_; }

  // Whether `chosen` names the time or the client, which shows that the user has an access log.
  [[nodiscard]] bool describes_access_log() const { return describes_access_log_; }

  // Returns the names in `chosen` that no policy knows.
  [[nodiscard]] const std::vector<std::string>& unknown_fields() const { return unknown_fields_; }

 private:
  std::vector<std::vector<std::string>> names_;  // By slot, best first.
  std::map<std::string, std::size_t> attribute_slots_;
  std::vector<std::string> unknown_fields_;
  std::optional<policy::ClientIp> client_ip_;
  bool describes_access_log_;
};

// The most that a line may write to the arena, as a multiple of its length. It may be unwrapped, have its
// values unescaped, have its date joined to its time, and have its client respelled.
inline constexpr std::size_t arena_growth = 4;

// One line's slots, as a format fills them.
class LineFields {
 public:
  // A value that is not part of the line is written to `arena`, which must never need to grow.
  LineFields(std::size_t slots, std::string& arena) : ranks_(slots), arena_(arena) {}

  void start(std::span<std::string_view> values) {
    values_ = values;
    std::ranges::fill(ranks_, UINT8_MAX);
  }

  // Logs write `-` for an absent value. Only the slots of the request line keep that dash.
  void offer(const Bindings& bindings, std::string_view value) {
    const bool absent = value.empty() || value == "-";
    for (const Binding& binding : bindings) {
      const std::size_t slot = binding.slot;
      const std::uint8_t rank = binding.is_ambiguous ? rank_by_value(binding, value) : binding.rank;
      // `time` may also be a duration.
      if (slot == time_slot && (value.size() < 9 || value.substr(0, 8).find('.') != std::string_view::npos)) {
        continue;
      }
      if (!absent && rank < ranks_[slot]) {
        ranks_[slot] = rank;
        values_[slot] = value;
      } else if (absent && slot >= request_slot && slot <= target_slot && values_[slot].empty()) {
        values_[slot] = "-";
      }
    }
  }

  // Returns a copy of `value` that lives as long as the line.
  std::string_view keep(std::string_view value) {
    arena_ += value;
    return std::string_view(arena_).substr(arena_.size() - value.size());
  }

  [[nodiscard]] std::string& arena() { return arena_; }

 private:
  static std::uint8_t rank_by_value(const Binding& binding, std::string_view value);

  std::span<std::string_view> values_;
  std::vector<std::uint8_t> ranks_;
  std::string& arena_;
};

}  // namespace penstock::replay
