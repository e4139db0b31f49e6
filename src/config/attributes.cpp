#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "config/sections.hpp"

namespace penstock::config {
namespace {

using policy::JwtKey;
using policy::Source;
using Kind = Source::Kind;

constexpr std::size_t max_key_file_bytes = 1 << 20;
constexpr std::size_t max_sources = 8;

// Reads the one source that a map names, if it names any.
std::optional<Source> read_source(const Node& map, const policy::PolicySet& set) {
  std::optional<Source> source;
  for (std::size_t kind = 0; kind < policy::source_names.size(); ++kind) {
    const std::string_view key = policy::source_names.at(kind);
    const Node* const node = map.find(key);
    if (node == nullptr) {
      continue;
    }
    if (source) {
      node->fail(
          "two sources are named, in no order; list them, like from: [{header: X-Api-Key}, {query: key}]");
    }
    source = Source{.kind = static_cast<Kind>(kind)};
    if (source->kind == Kind::bearer) {
      if (!node->flag(key)) {
        node->fail("bearer: false names no source; remove it");
      }
      continue;
    }
    source->name = source->kind == Kind::header ? read_header_name(*node) : node->text(key);
    if (source->name.empty()) {
      node->fail(fmt::format("{} is empty; give its name", key));
    }
    if (source->kind == Kind::claim && set.jwt.keys.empty()) {
      node->fail("a claim is believed only from a verified token; add a jwt section with its key");
    }
  }
  return source;
}

std::vector<Source> read_source_list(const Node& list, const policy::PolicySet& set) {
  std::vector<Source> sources;
  for (const Node* item : list.items("from")) {
    item->allow_keys("a source", policy::source_names);
    const std::optional<Source> source = read_source(*item, set);
    if (!source || sources.size() == max_sources) {
      item->fail(
          fmt::format("from takes up to {} sources; write each like {{header: X-Api-Key}}", max_sources));
    }
    sources.push_back(*source);
  }
  return sources;
}

bool carries_credentials(const Source& source) {
  return source.kind == Kind::bearer || source.kind == Kind::cookie ||
         (source.kind == Kind::header &&
          (equal_ignoring_case(source.name, "Authorization") || equal_ignoring_case(source.name, "Cookie")));
}

void read_attribute(const Node& name, const Node& node, policy::PolicySet& set) {
  const policy::AttributeId id = intern_attribute(read_text(name, "attribute"), set);
  policy::Attribute& attribute = set.attributes[id];
  attribute.declared = true;
  const std::string what = fmt::format("attribute '{}'", attribute.name);
  if (id < policy::builtin_attributes) {
    node.allow_keys("the built-in " + what, {"secret", "trusted"});
  }
  node.allow_keys(what, {"header", "bearer", "cookie", "query", "param", "form", "json", "claim", "from",
                         "trusted", "secret", "fold_case"});
  if (const std::optional<Source> source = read_source(node, set)) {
    attribute.sources = {*source};
  }
  if (const Node* list = node.find("from")) {
    if (!attribute.sources.empty()) {
      list->fail("a source stands beside from; move it into the list");
    }
    attribute.sources = read_source_list(*list, set);
  }
  attribute.secret = std::ranges::any_of(attribute.sources, carries_credentials);
  for (const auto& [key, flag] :
       {std::pair{"trusted", &attribute.trusted}, std::pair{"secret", &attribute.secret},
        std::pair{"fold_case", &attribute.fold_case}}) {
    if (const Node* value = node.find(key)) {
      *flag = value->flag(key);
    }
  }
  // Routes ignore case, so another spelling of a path must not be another subject.
  attribute.fold_case = attribute.fold_case || attribute.comes_from(Kind::param);
  set.reads_bodies = set.reads_bodies || attribute.comes_from(Kind::form) || attribute.comes_from(Kind::json);
}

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

void read_jwt(const Node& section, const Context& context, policy::PolicySet& set) {
  section.allow_keys("jwt", {"key_file", "jwks_file", "secret", "secret_file", "secret_env", "issuer",
                             "audience", "leeway", "from"});
  if (const Node* list = section.find("from")) {
    set.jwt_sources = read_source_list(*list, set);
    if (std::ranges::any_of(set.jwt_sources,
                            [](const Source& source) { return source.kind > Kind::query; })) {
      list->fail("a token cannot come from there; use bearer, header, cookie or query");
    }
  }
  std::vector<JwtKey>& keys = set.jwt.keys;
  std::string secret;
  read_secret(section, "secret", context, secret);
  if (!secret.empty()) {
    keys.push_back(section.require(JwtKey::from_secret(secret)));
  }
  for (const auto& [key, parse] :
       {std::pair{"key_file", &JwtKey::from_pem}, std::pair{"jwks_file", &JwtKey::from_jwks}}) {
    if (const Node* node = section.find(key)) {
      const std::vector<JwtKey> found =
          node->require(parse(with_line_feeds(context.read(*node, max_key_file_bytes))));
      keys.insert(keys.end(), found.begin(), found.end());
    }
  }
  if (keys.empty() || keys.size() > policy::max_jwt_keys) {
    section.fail(fmt::format("jwt has {} keys; give 1 to {}, by key_file, jwks_file or secret_file",
                             keys.size(), policy::max_jwt_keys));
  }
  set.jwt.issuers = read_words(section, "issuer");
  set.jwt.audiences = read_words(section, "audience");
  duration_setting("leeway", set.jwt.leeway, true).read(section);
}

}  // namespace

const std::string& read_header_name(const Node& node) {
  const std::string& name = node.text("header");
  if (!is_word(name, "-_.")) {
    node.fail(fmt::format("{} is not a header's name; write one like X-Tenant-Id", quote(name)));
  }
  return name;
}

void read_attributes(const Node& root, const Context& context, policy::PolicySet& set) {
  if (const Node* section = root.find("jwt")) {
    read_jwt(*section, context, set);
  }
  for (const auto& [name, node] : section_of(root, "attributes").entries("attributes")) {
    read_attribute(*name, *node, set);
  }
}

}  // namespace penstock::config
