#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/crypto.hpp"
#include "net/ip_address.hpp"

namespace penstock::policy {

// An index into a policy set's attributes. The built-in ones come first.
using AttributeId = std::size_t;
inline constexpr AttributeId ip_attribute = 0;
inline constexpr AttributeId method_attribute = 1;
inline constexpr AttributeId host_attribute = 2;
inline constexpr AttributeId path_attribute = 3;
inline constexpr AttributeId route_attribute = 4;
inline constexpr std::size_t builtin_attributes = 5;

// Longer values are hashed in a subject.
inline constexpr std::size_t max_plain_value_bytes = 128;

// What becomes of a limit when a request lacks an attribute of its subject.
enum class Fallback : std::uint8_t { none, ip, skip };

// Which of several values of one name the app reads.
enum class Repeated : std::uint8_t { unknown, first, last };

// A place where a request's value is found.
struct Source {
  enum class Kind : std::uint8_t { header, bearer, cookie, query, param, form, json, claim, lookup };

  Kind kind = Kind::header;
  std::string name{};
  Repeated repeated = Repeated::unknown;
  std::size_t lookup = 0;  // An index into the policy set's lookups.
  std::size_t field = 0;   // An index into the paths of the lookup, or of the JWT rules.

  // Whether an issuer or the app supplies the value, so that a client cannot invent it.
  [[nodiscard]] bool is_verified() const { return kind == Kind::claim || kind == Kind::lookup; }
};

inline constexpr std::array<std::string_view, 9> source_names{"header", "bearer", "cookie", "query", "param",
                                                              "form",   "json",   "claim",  "lookup"};

struct Attribute {
  std::string name;
  std::vector<Source> sources{};  // The first that has a value supplies it.
  bool declared = false;          // It is listed under `attributes`, which it need not be.
  bool trusted = false;
  bool secret = false;
  bool fold_case = false;
  bool needs_single_value = false;  // Some limit has it in its subject, or takes its count from it.

  [[nodiscard]] bool comes_from(Source::Kind kind) const {
    return std::ranges::find(sources, kind, &Source::kind) != sources.end();
  }
};

// Rewrites `value` in the spelling that is counted and compared. `id` must not be that of `ip`.
void clean_value(AttributeId id, const Attribute& attribute, std::string& value);

// Appends a value such that no two read alike and none holds a comma or a brace.
void append_escaped(std::string& out, std::string_view value, const Fingerprinter& fingerprinter,
                    bool secret = false);

// The attribute values of one request. Reusing them allocates nothing.
struct AttributeValues {
  std::vector<std::string> values;  // By id; empty means absent. For `ip`, a name in place of the address.
  std::optional<net::IpAddress> ip;
  // The items of the attributes that are lists. Only a condition sees them: for a subject, a list is absent.
  std::vector<std::pair<AttributeId, std::string>> list_items;
  std::vector<AttributeId> pending;  // These wait for a lookup or for a key.
  std::vector<AttributeId> hashed;   // Only the hash of these is known, and `values` holds that.

  void reset(std::size_t attributes) {
    values.resize(attributes);
    for (std::string& value : values) {
      value.clear();
    }
    ip.reset();
    list_items.clear();
    pending.clear();
    hashed.clear();
  }

  [[nodiscard]] bool has(AttributeId id) const {
    return id == ip_attribute ? ip.has_value() : !values[id].empty();
  }

  [[nodiscard]] bool is_list(AttributeId id) const {
    return std::ranges::any_of(list_items, [&](const auto& item) { return item.first == id; });
  }

  [[nodiscard]] bool is_hashed(AttributeId id) const { return std::ranges::find(hashed, id) != hashed.end(); }

  [[nodiscard]] bool is_pending(AttributeId id) const {
    return std::ranges::find(pending, id) != pending.end();
  }
};

}  // namespace penstock::policy
