#include "base/crypto.hpp"

#include <sodium.h>

#include <bit>
#include <cstdlib>
#include <span>
#include <vector>

namespace penstock {
namespace {

void ensure_sodium() {
  static const int status = sodium_init();
  if (status < 0) {
    std::abort();  // The system has no source of randomness.
  }
}

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

void append_hex(std::string& out, std::span<const unsigned char> bytes) {
  const std::size_t start = out.size();
  out.resize(start + 2 * bytes.size());
  sodium_bin2hex(&out[start], 2 * bytes.size() + 1, bytes.data(), bytes.size());
}

}  // namespace

KeyedHasher::KeyedHasher() {
  ensure_sodium();
  randombytes_buf(seed_.data(), seed_.size());
}

Hash128 KeyedHasher::operator()(std::string_view text) const {
  std::array<unsigned char, crypto_shorthash_siphashx24_BYTES> hash{};
  crypto_shorthash_siphashx24(hash.data(), bytes_of(text), text.size(), seed_.data());
  return std::bit_cast<Hash128>(hash);
}

Fingerprinter::Fingerprinter(std::string_view secret) {
  ensure_sodium();
  crypto_generichash(key_.data(), key_.size(), bytes_of(secret), secret.size(), nullptr, 0);
}

void Fingerprinter::append(std::string& out, std::string_view value) const {
  std::array<unsigned char, 16> hash{};
  crypto_generichash(hash.data(), hash.size(), bytes_of(value), value.size(), key_.data(), key_.size());
  append_hex(out, hash);
}

bool equal_secrets(std::string_view a, std::string_view b) {
  return a.size() == b.size() && sodium_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string sha256_hex(std::string_view bytes) {
  ensure_sodium();
  std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256(digest.data(), bytes_of(bytes), bytes.size());
  std::string out;
  append_hex(out, digest);
  return out;
}

std::string random_hex(std::size_t bytes) {
  ensure_sodium();
  std::vector<unsigned char> random(bytes);
  randombytes_buf(random.data(), random.size());
  std::string out;
  append_hex(out, random);
  return out;
}

}  // namespace penstock
