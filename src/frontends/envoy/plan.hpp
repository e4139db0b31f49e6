#pragma once

#include <bitset>
#include <optional>
#include <vector>

#include "frontends/envoy/descriptors.hpp"
#include "policy/resolver.hpp"

namespace penstock::server::envoy {

class RateLimitRequest;

inline constexpr int max_descriptors = 256;
inline constexpr int max_entries = 64;                          // Of one descriptor.
inline constexpr std::string_view override_name = "@override";  // Of a limit that a descriptor brings along.

// What became of one descriptor.
struct Part {
  std::bitset<store::max_keys> limits{};   // Its places in the Charge.
  const DescriptorLimit* limit = nullptr;  // If a rule of Envoy's files applies.
  bool refuses = false;                    // The descriptor is enforced, and its hits are not negative.
};

// The transactions for one request.
struct Plan {
  store::Transaction& charge;  // The request's hits.
  store::Transaction& credit;  // Its negative hits.
  std::vector<Part>& parts;    // One for each descriptor.
};

// Fills two empty transactions, which then borrow from `set`. After an error neither may be submitted.
// `draft` is scratch space.
std::optional<Error> plan(const RateLimitRequest& request, const policy::PolicySet& set,
                          policy::Resolver& resolver, store::Transaction& draft, const Plan& result);

}  // namespace penstock::server::envoy
