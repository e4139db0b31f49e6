#include "config/named_tokens.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace penstock::config {
namespace {

constexpr std::size_t max_tokens = 256;
constexpr std::size_t max_name_bytes = 64;

}  // namespace

std::vector<NamedToken> read_named_tokens(const Node& section, const Context& context) {
  const std::vector<Node::Entry>& entries = section.entries("tokens");
  if (entries.empty() || entries.size() > max_tokens) {
    section.fail(fmt::format(
        "there are {} tokens; give 1 to {}, like prometheus: {{token_env: SCRAPE_TOKEN, role: read}}",
        entries.size(), max_tokens));
  }
  std::vector<NamedToken> tokens;
  for (const auto& [key, node] : entries) {
    NamedToken named{.name = key->text("a token's name")};
    if (!is_word(named.name, "_-.@") || named.name.size() > max_name_bytes) {
      key->fail(fmt::format("{} cannot name a token; use up to {} letters, digits and _ - . @",
                            quote(named.name), max_name_bytes));
    }
    // The message must not repeat a secret that was written in place of the map.
    const Setting secret = secret_setting("token", context, named.token, context.overrides.listening);
    if (node->kind() != Node::Kind::map ||
        std::ranges::none_of(secret.keys, [&, section = node](const std::string& name) {
          return section->find(name) != nullptr;
        })) {
      key->fail(fmt::format("token '{}' has no secret; write it like {{token_env: VARIABLE, role: read}}",
                            named.name));
    }
    read_settings(*node, "a named token", {secret, setting("role", [&](const Node& role) {
                                             named.may_write =
                                                 role.choice("role", Words{"read", "write"}) == 1;
                                           })});
    if (trim(named.token) != named.token || std::ranges::any_of(named.token, is_control)) {
      key->fail(fmt::format("token '{}' cannot travel in a header; remove its line breaks and outer spaces",
                            named.name));
    }
    const auto twin = std::ranges::find(tokens, named.token, &NamedToken::token);
    if (context.overrides.listening && twin != tokens.end()) {
      key->fail(fmt::format(
          "tokens '{}' and '{}' have the same secret, so they cannot be told apart; give each its own",
          twin->name, named.name));
    }
    tokens.push_back(std::move(named));
  }
  return tokens;
}

}  // namespace penstock::config
