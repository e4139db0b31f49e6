#pragma once

#include <bitset>
#include <optional>
#include <vector>

#include "policy/query.hpp"

namespace penstock::server::envoy {

class RateLimitRequest;

inline constexpr int max_descriptors = 256;
inline constexpr int max_entries = 64;                          // Of one descriptor.
inline constexpr std::string_view override_name = "@override";  // Of a limit that a descriptor brings along.

// What became of one descriptor.
struct Part {
  std::bitset<store::max_charges> charges{};       // Its places in the bill.
  const policy::DescriptorLimit* limit = nullptr;  // If a rule of Envoy's files applies.
  bool refuses = false;                            // It can: it is no shadow, and its hits are not negative.
};

// Fills `bill` with the request's hits, `credit` with its negative ones, and `parts` with one entry for
// each descriptor. They borrow from `set`. After an error neither bill may be submitted.
std::optional<Error> plan(const RateLimitRequest& request, const policy::PolicySet& set, policy::Query& query,
                          store::Bill& bill, store::Bill& credit, std::vector<Part>& parts);

}  // namespace penstock::server::envoy
