#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace penstock {

struct Hash128 {
  // For a standard table whose keys are hashes already.
  struct Hasher {
    std::size_t operator()(const Hash128& hash) const noexcept { return hash.low; }
  };

  std::uint64_t low = 0;
  std::uint64_t high = 0;

  friend bool operator==(const Hash128&, const Hash128&) = default;
};

// SipHash, for tables whose keys clients choose.
class KeyedHasher {
 public:
  using Seed = std::array<unsigned char, 16>;

  KeyedHasher();  // With a random seed.
  explicit KeyedHasher(const Seed& seed) : seed_(seed) {}

  Hash128 operator()(std::string_view text) const;
  [[nodiscard]] const Seed& seed() const { return seed_; }

 private:
  Seed seed_{};
};

// BLAKE2b, for values that must be the same across a fleet and not be readable.
class Fingerprinter {
 public:
  explicit Fingerprinter(std::string_view secret = {});

  // Appends 32 hexadecimal digits.
  void append(std::string& out, std::string_view value) const;

 private:
  std::array<unsigned char, 32> key_{};
};

// Takes a time that does not depend on where the two differ.
bool equal_secrets(std::string_view a, std::string_view b);

// Returns 64 lower-case hexadecimal digits, as sha256sum prints them.
std::string sha256_hex(std::string_view bytes);

std::string random_hex(std::size_t bytes);

// FNV-1a: the same in every process, and only for names that the operator chose.
constexpr std::uint64_t stable_hash(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : name) {
    hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  }
  return hash;
}

}  // namespace penstock
