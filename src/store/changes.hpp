#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace penstock::store {

// A change to the live overrides. The value is opaque to the store.
struct Change {
  std::string id;
  std::string value{};  // Empty: remove it.
  std::optional<Instant> until{};
};

// This process's copy of that table.
struct Replica {
  std::function<void(const Change&)> apply;
  std::function<std::vector<std::string>(std::string_view after, std::size_t most)> ids;  // In their order.
  std::function<void()> on_table_lost{};  // The store no longer has the table that this was copied from.
};

}  // namespace penstock::store
