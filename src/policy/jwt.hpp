#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"
#include "penstock/result.hpp"

struct evp_pkey_st;

namespace penstock::policy {

inline constexpr std::size_t max_jwt_bytes = 16 << 10;
inline constexpr std::size_t max_jwt_keys = 32;

// A key, which serves exactly one algorithm, so that a token cannot choose how it is checked.
struct JwtKey {
  enum class Algorithm : std::uint8_t { hs256, rs256, es256 };

  Algorithm algorithm = Algorithm::hs256;
  std::string id{};
  std::string secret{};
  std::shared_ptr<evp_pkey_st> public_key{};

  // Each error's message reads `cause; remedy`.
  static Result<JwtKey> from_secret(std::string secret);
  static Result<std::vector<JwtKey>> from_pem(std::string_view text);   // Public keys or certificates.
  static Result<std::vector<JwtKey>> from_jwks(std::string_view text);  // Passes over keys for other uses.

  [[nodiscard]] bool verifies(std::string_view signed_text, std::string_view signature) const;
};

// The rules for accepting a token. Thread-safe.
struct JwtRules {
  std::vector<JwtKey> keys;
  std::vector<std::string> issuers;    // Empty: any.
  std::vector<std::string> audiences;  // Empty: any.
  Micros leeway{};

  // The claims, as JSON, of a token that is genuine, current, and meant for us.
  [[nodiscard]] std::optional<std::string> verify(std::string_view token, Instant now) const;
};

// Decoding is strict and takes no padding, so that no two texts give the same bytes.
std::optional<std::string> decode_base64url(std::string_view text);

}  // namespace penstock::policy
