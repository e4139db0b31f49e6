#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/error.hpp"

// A YAML document as a tree that knows its places, with repeated keys refused and merges applied.
namespace penstock::config {

inline constexpr std::size_t max_yaml_depth = 32;
inline constexpr std::size_t max_yaml_nodes = 4'000'000;  // With every alias written out.
inline constexpr std::size_t max_yaml_bytes = 64 << 20;   // Likewise.

using Words = std::initializer_list<std::string_view>;

class Node {
 public:
  enum class Kind : std::uint8_t { null, scalar, list, map };
  struct Entry {
    const Node* key;
    const Node* value;
  };

  [[noreturn]] void fail(const std::string& message) const { throw ConfigError(place_, message); }

  void refuse_if(const std::optional<Error>& error) const {
    if (error) {
      fail(error->message);
    }
  }

  // Returns the value, or throws a ConfigError at this node.
  template <typename T>
  [[nodiscard]] T require(Result<T> result) const {
    return require_at(place_, std::move(result));
  }

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] Place place() const { return place_; }

  // These throw a ConfigError if the node is of another kind. `what` names it in the message.
  [[nodiscard]] const std::string& text(std::string_view what) const;
  [[nodiscard]] bool flag(std::string_view what) const;
  [[nodiscard]] std::int64_t number(std::string_view what, std::int64_t least, std::int64_t most) const;
  // Returns the index of the word in `choices`, in any case and with `-` or a space for `_`.
  [[nodiscard]] std::size_t choice(std::string_view what, std::span<const std::string_view> choices) const;
  // A single value counts as a list of one.
  [[nodiscard]] std::vector<const Node*> items(std::string_view what) const;
  // Null counts as an empty map.
  [[nodiscard]] const std::vector<Entry>& entries(std::string_view what) const;

  // Throws a ConfigError unless this is a map with only these keys.
  void allow_keys(std::string_view what, std::span<const std::string_view> keys,
                  std::string_view ignored_prefix = {}) const;
  void allow_keys(std::string_view what, Words keys, std::string_view ignored_prefix = {}) const {
    allow_keys(what, std::span(keys), ignored_prefix);
  }

  // The hash depends on content, not on layout.
  [[nodiscard]] std::uint64_t hash() const;

  // Returns the value under `key` in a map, or nullptr.
  [[nodiscard]] const Node* find(std::string_view key) const;

 private:
  friend class TreeBuilder;

  [[noreturn]] void fail_kind(std::string_view what, std::string_view wanted) const;

  Kind kind_ = Kind::null;
  bool is_bare_word_ = false;  // An unquoted scalar that no colon follows.
  std::uint8_t height_ = 0;    // Levels of lists and maps, itself included.
  Place place_;
  std::string text_;
  std::vector<const Node*> items_;
  std::vector<Entry> entries_;
  std::size_t nodes_ = 1;
  std::size_t bytes_ = 0;
};

class Document {
 public:
  // Takes UTF-8, UTF-16 or UTF-32, with any line endings. Throws a ConfigError.
  explicit Document(std::string text);

  [[nodiscard]] const Node& root() const { return *root_; }

 private:
  std::vector<std::unique_ptr<Node>> nodes_;
  const Node* root_ = nullptr;
};

}  // namespace penstock::config
