#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "config/sections.hpp"
#include "policy/remote_keys.hpp"
#include "policy/token_cache.hpp"

namespace penstock::config {
namespace {

using policy::JwtKeySet;
using policy::Source;

constexpr std::size_t max_key_file_bytes = 1 << 20;
constexpr Micros default_jwks_timeout = std::chrono::seconds{2};

std::vector<std::string> read_words(const Node& section, std::string_view key) {
  std::vector<std::string> words;
  if (const Node* node = section.find(key)) {
    for (const Node* item : node->items(key)) {
      words.push_back(item->text(key));
    }
    if (words.empty()) {
      node->fail(fmt::format("{} lists nothing; name one, or remove it to accept any", key));
    }
  }
  return words;
}

// Returns whether the context skipped a file of keys.
bool read_local_keys(const Node& section, const Context& context, std::vector<policy::JwtKey>& keys,
                     std::vector<Warning>& warnings) {
  std::string secret;
  read_secret(section, "secret", context, secret);
  if (!secret.empty()) {
    keys.push_back(section.require(policy::JwtKey::from_secret(secret)));
  }
  bool skipped = false;
  for (const std::string_view key : {"key_file", "jwks_file"}) {
    if (const Node* node = section.find(key)) {
      if (const std::string& path = node->text("a file's path");
          !path.empty() && context.skips_secret(node->place(), fmt::format("{} {}", key, quote(path)))) {
        skipped = true;
        continue;
      }
      const std::string text = with_line_feeds(context.read(*node, max_key_file_bytes));
      const JwtKeySet found =
          node->require(key == "key_file" ? JwtKeySet::from_pem(text) : JwtKeySet::from_jwks(text));
      keys.insert(keys.end(), found.keys.begin(), found.keys.end());
      for (const std::string& warning : found.warnings) {
        warnings.push_back({node->place(), warning});
      }
    }
  }
  return skipped;
}

std::optional<policy::JwksSource> read_jwks_source(const Node& section, const Context& context,
                                                   std::vector<Warning>& warnings) {
  const Node* const url = section.find("jwks_url");
  if (url == nullptr) {
    for (const std::string_view key : {"jwks_refresh", "jwks_timeout", "jwks_tls"}) {
      if (const Node* node = section.find(key)) {
        node->fail(fmt::format("{} has no effect without jwks_url; add that, or remove it", key));
      }
    }
    return std::nullopt;
  }
  policy::JwksSource source{.service = read_service(*url, section.find("jwks_tls"), context, warnings)};
  source.service.timeout = default_jwks_timeout;
  duration_setting("jwks_timeout", source.service.timeout).read(section);
  duration_setting("jwks_refresh", source.refresh).read(section);
  const std::optional<policy::JwksSource> previous =
      context.overrides.previous ? context.overrides.previous->jwt.jwks : std::nullopt;
  source.keys = previous && previous->service.has_same_url(source.service)
                    ? previous->keys
                    : std::make_shared<policy::RemoteKeys>();
  return source;
}

}  // namespace

void read_jwt(const Node& section, const Context& context, policy::PolicySet& set,
              std::vector<Warning>& warnings) {
  section.allow_keys("jwt", {"jwks_url", "jwks_refresh", "jwks_timeout", "jwks_tls", "key_file", "jwks_file",
                             "secret", "secret_file", "secret_env", "issuer", "audience", "leeway", "from"});
  if (const Node* list = section.find("from")) {
    set.jwt_sources = read_source_list(*list, set);
    if (std::ranges::any_of(set.jwt_sources,
                            [](const Source& source) { return source.kind > Source::Kind::query; })) {
      list->fail("a token cannot come from there; use bearer, header, cookie or query");
    }
  }
  policy::JwtRules& rules = set.jwt;
  const bool skipped_keys = read_local_keys(section, context, rules.keys, warnings);
  rules.jwks = read_jwks_source(section, context, warnings);
  if ((rules.keys.empty() && !rules.jwks && !skipped_keys) || rules.keys.size() > policy::max_jwt_keys) {
    section.fail(fmt::format("jwt has {} keys; give 1 to {}, by jwks_url, key_file, jwks_file or secret_file",
                             rules.keys.size(), policy::max_jwt_keys));
  }
  rules.issuers = read_words(section, "issuer");
  rules.audiences = read_words(section, "audience");
  duration_setting("leeway", rules.leeway, true).read(section);
  rules.cache = std::make_shared<policy::TokenCache>();
}

}  // namespace penstock::config
