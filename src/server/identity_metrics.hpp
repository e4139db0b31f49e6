#pragma once

#include <array>
#include <atomic>

#include "base/alarm.hpp"
#include "policy/jwt.hpp"

namespace penstock::server {

// What went wrong, or could have, in finding out who is calling. Thread-safe.
struct IdentityMetrics {
  enum class LookupResult : std::uint8_t { found, not_found, empty, failed };
  static constexpr std::array<std::string_view, 4> lookup_result_names{"found", "not_found", "empty",
                                                                       "failed"};

  using Count = std::atomic<std::int64_t>;

  static Alarm token_alarm(std::string_view message) {
    return {"jwt_failures", Alarm::Severity::warning, message};
  }

  std::array<Count, lookup_result_names.size()> lookup_calls{};
  Count token_verifications = 0;
  Count good_jwks_fetches = 0;
  Count failed_jwks_fetches = 0;

  // These are in the order of policy::JwtFailure. They make one metric, with the cause as its label.
  std::array<Alarm, policy::jwt_failure_names.size()> token_failures{
      token_alarm("a token was malformed, or was no JWT, so its request was anonymous"),
      token_alarm("a token had an unsupported_algorithm, so its request was anonymous"),
      token_alarm("a token had an unknown_key, so its request was anonymous; the key is retired or forged, "
                  "or is missing from jwt's keys"),
      token_alarm("a token had a bad_signature, so its request was anonymous"),
      token_alarm("a token had expired, so its request was anonymous"),
      token_alarm("a token was not_yet_valid, so its request was anonymous; check the clocks, or set "
                  "jwt.leeway"),
      token_alarm("a token had the wrong_issuer, so its request was anonymous; jwt.issuer must equal iss, to "
                  "its final slash"),
      token_alarm("a token had the wrong_audience, so its request was anonymous; check jwt.audience")};

  Alarm stale_lookups{"stale_lookups", Alarm::Severity::warning,
                      "a lookup was failing, so a request was counted by an old answer"};
  Alarm failed_lookups{"failed_lookups", Alarm::Severity::degraded,
                       "a lookup failed and had no old answer, so a request went on without its attributes"};
  Alarm skipped_lookups{"skipped_lookups", Alarm::Severity::warning,
                        "too many unknown keys had been looked up, so a request went on without its "
                        "attributes; if the keys are real, raise the lookup's misses_per_second"};
  Alarm unusable_attributes{"unusable_attributes", Alarm::Severity::warning,
                            "a claim or a looked-up value was a list or an object, which cannot be a subject "
                            "or a count, so it was taken as absent"};
  Alarm unreadable_addresses{"unreadable_client_addresses", Alarm::Severity::warning,
                             "a trusted proxy named its client in a way that is no address, so the request "
                             "was counted as the proxy's own; check client_ip.header"};
  Alarm ignored_addresses{
      "ignored_client_addresses", Alarm::Severity::warning,
      "a peer on a private network named another client, and was not believed, so all its clients "
      "share one count; if it is your balancer, list it in client_ip.trusted_proxies"};
};

}  // namespace penstock::server
