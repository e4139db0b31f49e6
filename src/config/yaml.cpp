#include "config/yaml.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/crypto.hpp"
#include "base/text.hpp"
#include "policy/rate.hpp"

namespace penstock::config {

void Node::fail_kind(std::string_view what, std::string_view wanted) const {
  constexpr std::array<std::string_view, 4> kinds{"empty", "a single value", "a list", "a map"};
  fail(fmt::format("{} is {}; give {}", what, kinds.at(static_cast<std::size_t>(kind_)), wanted));
}

const std::string& Node::text(std::string_view what) const {
  if (kind_ != Kind::scalar) {
    fail_kind(what, "a single value");
  }
  return text_;
}

bool Node::flag(std::string_view what) const {
  const std::string word = lowered(text(what));
  const bool yes = word == "true" || word == "yes" || word == "on";
  if (!yes && word != "false" && word != "no" && word != "off") {
    fail(fmt::format("{} is {}; use true or false", what, quote(text_)));
  }
  return yes;
}

std::int64_t Node::number(std::string_view what, std::int64_t least, std::int64_t most) const {
  const Result<std::int64_t> number = policy::parse_count(text(what));
  if (!number) {
    fail(fmt::format("{}: {}", what, number.error().message));
  }
  return require_between(place_, what, *number, least, most);
}

std::int64_t require_between(Place place, std::string_view what, std::int64_t number, std::int64_t least,
                             std::int64_t most) {
  if (number < least || number > most) {
    throw ConfigError(
        place, fmt::format("{} is {}; use {} to {}", what, number, with_commas(least), with_commas(most)));
  }
  return number;
}

std::size_t Node::choice(std::string_view what, std::span<const std::string_view> choices) const {
  const auto normalize = [](std::string_view word) {
    std::string letters = lowered(word);
    std::erase_if(letters, [](char c) { return c == '-' || c == '_' || c == ' '; });
    return letters;
  };
  const auto found = std::ranges::find(choices, normalize(text(what)), normalize);
  if (found == choices.end()) {
    fail(fmt::format("unknown {} {}; {}", what, quote(text_), suggest(text_, choices)));
  }
  return static_cast<std::size_t>(found - choices.begin());
}

std::vector<const Node*> Node::items(std::string_view what) const {
  if (kind_ == Kind::null) {
    fail_kind(what, "a list, or [] for none");
  }
  return kind_ == Kind::list ? items_ : std::vector{this};
}

const std::vector<Node::Entry>& Node::entries(std::string_view what) const {
  if (kind_ != Kind::map && kind_ != Kind::null) {
    fail_kind(what, "a map of `key: value`, with a space after each colon");
  }
  return entries_;
}

void Node::allow_keys(std::string_view what, std::span<const std::string_view> keys,
                      std::string_view ignored_prefix) const {
  std::string_view previous;
  for (const Entry& entry : entries(what)) {
    const std::string& key = entry.key->text_;
    if (std::ranges::find(keys, key) != keys.end() ||
        (!ignored_prefix.empty() && key.starts_with(ignored_prefix))) {
      previous = key;
      continue;
    }
    // Within braces a comma ends a value, so this may be the rest of a secret, and is not shown.
    if (entry.value->kind_ == Kind::null && (previous.ends_with("password") || previous == "secret" ||
                                             previous == "token" || previous == "url")) {
      entry.key->fail(fmt::format("an unknown key follows {} in {}; if that value holds a comma, quote it",
                                  previous, what));
    }
    entry.key->fail(fmt::format("unknown key {} in {}; {}", quote(key), what, suggest(key, keys)));
  }
}

std::uint64_t Node::hash() const {
  std::uint64_t sum = stable_hash(text_);
  for (const Node* item : items_) {
    sum = sum * 31 + item->hash();
  }
  for (const Entry& entry : entries_) {
    sum += (entry.key->hash() | 1) * entry.value->hash();
  }
  return sum;
}

const Node* Node::find(std::string_view key) const {
  for (const Entry& entry : entries_) {
    if (entry.key->text_ == key) {
      return entry.value;
    }
  }
  return nullptr;
}

}  // namespace penstock::config
