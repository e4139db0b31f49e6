#pragma once

#include <stdexcept>
#include <string>

#include "penstock/result.hpp"

namespace penstock::config {

// A place in a file. For policies in code, the line is the policy's number in its list.
struct Place {
  int line = 1;
  int column = 1;
};

// A mistake in the configuration, as `cause; remedy`. The loaders in config.hpp catch it and return an Error.
struct ConfigError : std::runtime_error {
  ConfigError(Place where, const std::string& message) : std::runtime_error(message), place(where) {}
  Place place;
};

// Something that is allowed but seldom meant, as `cause; remedy`.
struct Warning {
  Place place;
  std::string message;
};

// Returns the value, or throws its error for this place.
template <typename T>
T require_at(Place place, Result<T> result) {
  if (!result) {
    throw ConfigError(place, result.error().message);
  }
  return *std::move(result);
}

// Returns the number, or throws if it is out of range. `what` names it in the message.
std::int64_t require_between(Place place, std::string_view what, std::int64_t number, std::int64_t least,
                             std::int64_t most);

}  // namespace penstock::config
