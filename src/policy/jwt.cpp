#include "policy/jwt.hpp"

#include <sodium.h>

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>

#include "base/text.hpp"

namespace penstock::policy {
namespace {

namespace json = boost::json;

constexpr std::array<std::string_view, 3> algorithm_names{"HS256", "RS256", "ES256"};

std::optional<json::object> parse_object(const std::optional<std::string>& text) {
  json::error_code error;
  json::value value = json::parse(text.value_or(""), error);
  return !error && value.is_object() ? std::optional{std::move(value.get_object())} : std::nullopt;
}

std::string_view text_of(const json::value* value) {
  return value != nullptr && value->is_string() ? std::string_view(value->get_string()) : "";
}

// Whether a claim, one string or a list of them, holds one of `wanted`.
bool names_one_of(const json::value* claim, const std::vector<std::string>& wanted) {
  const auto is_wanted = [&](const json::value& value) {
    return value.is_string() && std::ranges::find(wanted, text_of(&value)) != wanted.end();
  };
  return wanted.empty() ||
         (claim != nullptr &&
          (claim->is_array() ? std::ranges::any_of(claim->get_array(), is_wanted) : is_wanted(*claim)));
}

bool is_current(const json::object& claims, Instant now, Micros leeway) {
  const auto seconds = [](Instant instant) {
    return std::chrono::duration<double>(instant.time_since_epoch()).count();
  };
  const json::value* const expires = claims.if_contains("exp");
  const json::value* const starts = claims.if_contains("nbf");
  return (expires == nullptr ||
          (expires->is_number() && seconds(now - leeway) < expires->to_number<double>())) &&
         (starts == nullptr || (starts->is_number() && seconds(now + leeway) >= starts->to_number<double>()));
}

}  // namespace

std::optional<std::string> decode_base64url(std::string_view text) {
  std::string bytes(text.size(), '\0');
  std::size_t size = 0;
  if (!is_ascii(text) || sodium_base642bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(),
                                           text.empty() ? "" : text.data(), text.size(), nullptr, &size,
                                           nullptr, sodium_base64_VARIANT_URLSAFE_NO_PADDING) != 0) {
    return std::nullopt;
  }
  bytes.resize(size);
  return bytes;
}

std::optional<std::string> JwtRules::verify(std::string_view token, Instant now) const {
  if (token.size() > max_jwt_bytes || std::ranges::count(token, '.') != 2) {
    return std::nullopt;
  }
  // Many libraries pass over padding, stray characters and spare bits in a signature. A client could use that
  // to be anonymous here and still signed in to the app, so the signature is read as they read it.
  std::string loose(take_last(token, '.'));
  std::ranges::replace(loose, '+', '-');
  std::ranges::replace(loose, '/', '_');
  std::erase_if(loose, [](char c) { return !is_letter(c) && !is_digit(c) && c != '-' && c != '_'; });
  const std::size_t signature_size = loose.size() * 3 / 4;
  loose.append((4 - loose.size() % 4) % 4, 'A');
  const std::string signature = decode_base64url(loose).value_or("").substr(0, signature_size);

  std::string_view payload = token;
  const std::optional<json::object> header = parse_object(decode_base64url(take_until(payload, '.')));
  if (!header || header->contains("crit")) {
    return std::nullopt;
  }
  const std::string_view algorithm = text_of(header->if_contains("alg"));
  const std::string_view key_id = text_of(header->if_contains("kid"));
  const bool genuine = std::ranges::any_of(keys, [&](const JwtKey& key) {
    return algorithm == algorithm_names.at(static_cast<std::size_t>(key.algorithm)) &&
           (key_id.empty() || key.id.empty() || key_id == key.id) && key.verifies(token, signature);
  });
  std::optional<std::string> text = genuine ? decode_base64url(payload) : std::nullopt;
  const std::optional<json::object> claims = parse_object(text);
  if (!claims || !is_current(*claims, now, leeway) || !names_one_of(claims->if_contains("iss"), issuers) ||
      !names_one_of(claims->if_contains("aud"), audiences)) {
    return std::nullopt;
  }
  return text;
}

}  // namespace penstock::policy
