#include "policy/jwt.hpp"

#include <fmt/core.h>
#include <openssl/core_names.h>
#include <openssl/ecdsa.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>
#include <sodium.h>

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>

#include "base/crypto.hpp"
#include "base/text.hpp"

namespace penstock::policy {
namespace {

namespace json = boost::json;
using Algorithm = JwtKey::Algorithm;

constexpr std::array<std::string_view, 3> algorithm_names{"HS256", "RS256", "ES256"};
constexpr std::size_t min_secret_bytes = 32;
constexpr int min_rsa_bits = 2048;
constexpr std::size_t coordinate_bytes = 32;

template <typename T, auto Free>
using Owned = std::unique_ptr<T, decltype([](T* object) { Free(object); })>;
using Number = Owned<BIGNUM, BN_free>;
using Builder = Owned<OSSL_PARAM_BLD, OSSL_PARAM_BLD_free>;

Error bad_key(std::string message) {
  ERR_clear_error();
  return {"bad_key", std::move(message)};
}

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

Number number_of(std::string_view bytes) {
  return Number(BN_bin2bn(bytes_of(bytes), static_cast<int>(bytes.size()), nullptr));
}

// Takes ownership of `raw`, which may be null.
Result<JwtKey> from_public_key(EVP_PKEY* raw) {
  JwtKey key{.public_key = {raw, EVP_PKEY_free}};
  std::array<char, 32> curve{};
  if (raw != nullptr && EVP_PKEY_is_a(raw, "RSA") == 1 && EVP_PKEY_get_bits(raw) >= min_rsa_bits) {
    key.algorithm = Algorithm::rs256;
  } else if (raw != nullptr && EVP_PKEY_get_group_name(raw, curve.data(), curve.size(), nullptr) == 1 &&
             std::string_view(curve.data()) == SN_X9_62_prime256v1) {
    key.algorithm = Algorithm::es256;
  } else {
    return bad_key(
        "a key is damaged, or of a kind that is not supported; use RSA with 2048 bits or more, or EC on "
        "P-256");
  }
  return key;
}

Result<JwtKey> from_parameters(const char* kind, const Builder& builder) {
  const Owned<OSSL_PARAM, OSSL_PARAM_free> parameters(OSSL_PARAM_BLD_to_param(builder.get()));
  const Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(EVP_PKEY_CTX_new_from_name(nullptr, kind, nullptr));
  EVP_PKEY* key = nullptr;
  if (context && EVP_PKEY_fromdata_init(context.get()) == 1) {
    EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_PUBLIC_KEY, parameters.get());
  }
  return from_public_key(key);
}

// Returns null if the text is not JSON.
json::value parse_json(std::string_view text) {
  json::error_code ignored;
  return json::parse(text, ignored);
}

// Returns nullptr if the member is absent, or if `object` is not an object.
const json::value* member(const json::value& object, std::string_view name) {
  return object.is_object() ? object.get_object().if_contains(name) : nullptr;
}

std::string_view text_member(const json::value& object, std::string_view name) {
  const json::value* const value = member(object, name);
  return value != nullptr && value->is_string() ? std::string_view(value->get_string()) : "";
}

// Returns nothing for a key that serves something else.
std::optional<Result<JwtKey>> from_jwk(const json::value& jwk) {
  const auto text = [&](std::string_view name) { return text_member(jwk, name); };
  const auto is_for = [&](std::string_view type, std::string_view algorithm) {
    return text("kty") == type && (text("alg").empty() || text("alg") == algorithm) &&
           (text("use").empty() || text("use") == "sig");
  };
  const auto bytes = [&](std::string_view name) {
    const std::string_view encoded = text(name);
    return decode_base64url(encoded.substr(0, encoded.find('='))).value_or("");
  };
  const Builder builder(OSSL_PARAM_BLD_new());
  if (is_for("oct", "HS256")) {
    return JwtKey::from_secret(bytes("k"));
  }
  if (is_for("RSA", "RS256")) {
    const Number modulus = number_of(bytes("n"));
    const Number exponent = number_of(bytes("e"));
    if (BN_num_bits(exponent.get()) < 2) {
      return from_public_key(nullptr);
    }
    OSSL_PARAM_BLD_push_BN(builder.get(), OSSL_PKEY_PARAM_RSA_N, modulus.get());
    OSSL_PARAM_BLD_push_BN(builder.get(), OSSL_PKEY_PARAM_RSA_E, exponent.get());
    return from_parameters("RSA", builder);
  }
  if (is_for("EC", "ES256") && text("crv") == "P-256") {
    std::string point = "\4";
    for (const std::string& coordinate : {bytes("x"), bytes("y")}) {
      // Some writers drop a coordinate's leading zeros.
      point.append(coordinate_bytes - std::min(coordinate.size(), coordinate_bytes), '\0').append(coordinate);
    }
    OSSL_PARAM_BLD_push_utf8_string(builder.get(), OSSL_PKEY_PARAM_GROUP_NAME, SN_X9_62_prime256v1, 0);
    OSSL_PARAM_BLD_push_octet_string(builder.get(), OSSL_PKEY_PARAM_PUB_KEY, point.data(), point.size());
    return from_parameters("EC", builder);
  }
  return std::nullopt;
}

// A token holds r and s side by side, and OpenSSL wants DER.
std::string to_der(std::string_view signature) {
  const Owned<ECDSA_SIG, ECDSA_SIG_free> pair(ECDSA_SIG_new());
  std::array<unsigned char, 2 * coordinate_bytes + 16> der{};
  unsigned char* end = der.data();
  if (signature.size() == 2 * coordinate_bytes && pair &&
      ECDSA_SIG_set0(pair.get(), number_of(signature.substr(0, coordinate_bytes)).release(),
                     number_of(signature.substr(coordinate_bytes)).release()) == 1) {
    i2d_ECDSA_SIG(pair.get(), &end);
  }
  return {der.data(), end};
}

// Whether a claim, one string or a list of them, holds one of `wanted`.
bool names_one_of(const json::value* claim, const std::vector<std::string>& wanted) {
  const auto is_wanted = [&](const json::value& value) {
    return value.is_string() &&
           std::ranges::find(wanted, std::string_view(value.get_string())) != wanted.end();
  };
  return wanted.empty() ||
         (claim != nullptr &&
          (claim->is_array() ? std::ranges::any_of(claim->get_array(), is_wanted) : is_wanted(*claim)));
}

bool is_current(const json::value& claims, Instant now, Micros leeway) {
  const auto seconds = [](Instant instant) {
    return std::chrono::duration<double>(instant.time_since_epoch()).count();
  };
  const json::value* const expires = member(claims, "exp");
  const json::value* const starts = member(claims, "nbf");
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

Result<JwtKey> JwtKey::from_secret(std::string secret) {
  if (secret.size() < min_secret_bytes) {
    return bad_key(fmt::format("an HS256 secret of {} bytes can be guessed; use {} or more", secret.size(),
                               min_secret_bytes));
  }
  if (secret.find("-----BEGIN") != std::string::npos) {
    return bad_key(
        "this secret is a PEM file, and anyone who has a public key could sign with it; use key_file");
  }
  JwtKey key;
  key.secret = std::move(secret);
  return key;
}

Result<std::vector<JwtKey>> JwtKey::from_pem(std::string_view text) {
  std::vector<JwtKey> keys;
  std::size_t blocks = 0;
  for (std::size_t at = text.find("-----BEGIN"); at != std::string_view::npos;
       at = text.find("-----BEGIN", at + 1)) {
    ++blocks;
  }
  const Owned<BIO, BIO_free> source(
      BIO_new_mem_buf(text.empty() ? "" : text.data(), static_cast<int>(text.size())));
  char* label = nullptr;
  char* headers = nullptr;
  unsigned char* der = nullptr;
  for (long size = 0; PEM_read_bio(source.get(), &label, &headers, &der, &size) == 1;) {
    const std::string kind = label;
    const unsigned char* cursor = der;
    EVP_PKEY* raw = nullptr;
    if (kind == PEM_STRING_X509) {
      const Owned<X509, X509_free> certificate(d2i_X509(nullptr, &cursor, size));
      raw = certificate ? X509_get_pubkey(certificate.get()) : nullptr;
    } else {
      raw = kind == PEM_STRING_RSA_PUBLIC ? d2i_PublicKey(EVP_PKEY_RSA, nullptr, &cursor, size)
                                          : d2i_PUBKEY(nullptr, &cursor, size);
    }
    OPENSSL_free(label);
    OPENSSL_free(headers);
    OPENSSL_free(der);
    Result<JwtKey> key = from_public_key(raw);
    if (!key) {
      return kind.ends_with("PRIVATE KEY")
                 ? bad_key("the file holds a private key; give its public half, from openssl pkey -pubout")
                 : key.error();
    }
    keys.push_back(*std::move(key));
    if (kind == PEM_STRING_X509) {
      return keys;  // The rest of a chain is its authorities, who sign no tokens.
    }
  }
  ERR_clear_error();
  if (keys.empty()) {
    return bad_key(
        "the file holds no PEM public key or certificate; give one, or use secret_file or jwks_file");
  }
  if (keys.size() < blocks) {
    return bad_key(fmt::format("key {} in the file is damaged or cut short; copy it again", keys.size() + 1));
  }
  return keys;
}

Result<std::vector<JwtKey>> JwtKey::from_jwks(std::string_view text) {
  const json::value document = parse_json(trim_unicode(text));
  const json::value* const list = member(document, "keys");
  if (list == nullptr || !list->is_array()) {
    return bad_key(R"(the file is not a JWKS; give JSON like {"keys": [...]}, in UTF-8)");
  }
  std::vector<JwtKey> keys;
  for (const json::value& jwk : list->get_array()) {
    std::optional<Result<JwtKey>> key = from_jwk(jwk);
    if (key && !*key) {
      return bad_key(fmt::format("key {}: {}", quote(text_member(jwk, "kid")), key->error().message));
    }
    if (key) {
      keys.emplace_back(**std::move(key)).id = text_member(jwk, "kid");
    }
  }
  if (keys.empty()) {
    return bad_key("the JWKS has no signing key for HS256, RS256 or ES256; add one");
  }
  return keys;
}

bool JwtKey::verifies(std::string_view signed_text, std::string_view signature) const {
  if (algorithm == Algorithm::hs256) {
    std::string expected(32, '\0');
    return HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()), bytes_of(signed_text),
                signed_text.size(), reinterpret_cast<unsigned char*>(expected.data()), nullptr) != nullptr &&
           equal_secrets(expected, signature);
  }
  const std::string encoded = algorithm == Algorithm::es256 ? to_der(signature) : std::string(signature);
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  const bool genuine =
      context && EVP_DigestVerifyInit(context.get(), nullptr, EVP_sha256(), nullptr, public_key.get()) == 1 &&
      EVP_DigestVerify(context.get(), bytes_of(encoded), encoded.size(), bytes_of(signed_text),
                       signed_text.size()) == 1;
  ERR_clear_error();
  return genuine;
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
  const json::value header = parse_json(decode_base64url(take_until(payload, '.')).value_or(""));
  if (!header.is_object() || member(header, "crit") != nullptr) {
    return std::nullopt;
  }
  const std::string_view algorithm = text_member(header, "alg");
  const std::string_view key_id = text_member(header, "kid");
  const bool genuine = std::ranges::any_of(keys, [&](const JwtKey& key) {
    return algorithm == algorithm_names.at(static_cast<std::size_t>(key.algorithm)) &&
           (key_id.empty() || key.id.empty() || key_id == key.id) && key.verifies(token, signature);
  });
  std::optional<std::string> text = genuine ? decode_base64url(payload) : std::nullopt;
  const json::value claims = parse_json(text.value_or(""));
  if (!claims.is_object() || !is_current(claims, now, leeway) ||
      !names_one_of(member(claims, "iss"), issuers) || !names_one_of(member(claims, "aud"), audiences)) {
    return std::nullopt;
  }
  return text;
}

}  // namespace penstock::policy
