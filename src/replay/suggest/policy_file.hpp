#pragma once

#include "replay/suggest/limits.hpp"

// Writes a suggestion as YAML.
namespace penstock::replay {

struct PolicyFile {
  std::string per;     // A valid attribute name.
  std::string header;  // The header that carries `per`, or empty if that is unknown.
  std::optional<algorithms::Rule> capacity;
  std::int64_t headroom = 0;
  std::vector<SuggestedPolicy> policies{};
  bool lacks_addresses = false;  // Some requests have no client address, and skip the policies that need one.

  // How many requests met each of route_templates(). If it is empty, every route is written.
  std::vector<std::int64_t> route_requests{};

  [[nodiscard]] bool has(PolicyKind kind) const;
  [[nodiscard]] std::string text() const;
};

// Such as "default/peak".
std::string full_name(PolicyKind kind, Window window);

// Such as "45/min".
std::string rate_text(std::int64_t count, PolicyKind kind, Window window);

// Such as "99.5%".
std::string percent_text(std::int64_t millionths);

// Wraps one line of text into comment lines.
std::string comment(std::string_view text, std::size_t indent = 0);

}  // namespace penstock::replay
