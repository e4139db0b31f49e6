#pragma once

#include <fmt/core.h>

#include <boost/preprocessor/cat.hpp>
#include <optional>

#include "penstock/result.hpp"

namespace penstock {

// Makes an error whose message is formatted as by fmt::format.
template <typename... Arguments>
Error make_error(std::string_view code, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {std::string(code), fmt::format(format, std::forward<Arguments>(arguments)...)};
}

}  // namespace penstock

// These macros pass an error on to the caller, as their namesakes in Abseil and Arrow do. They work in a
// function that returns a Result or a std::optional<Error>.

// Evaluates a std::optional<Error>, and returns the error if there is one.
// NOLINTBEGIN(bugprone-optional-value-conversion): a Result can be made only from the unwrapped error.
#define RETURN_IF_ERROR(expression)                                  \
  do {                                                               \
    if (std::optional<::penstock::Error> passed_on = (expression)) { \
      return *std::move(passed_on);                                  \
    }                                                                \
  } while (false)
// NOLINTEND(bugprone-optional-value-conversion)

// Evaluates a Result. Returns its error, or else moves its value into `target`, which may be a declaration.
#define ASSIGN_OR_RETURN(target, expression)           \
  auto BOOST_PP_CAT(result_, __LINE__) = (expression); \
  if (!BOOST_PP_CAT(result_, __LINE__)) {              \
    return BOOST_PP_CAT(result_, __LINE__).error();    \
  }                                                    \
  target = *std::move(BOOST_PP_CAT(result_, __LINE__))  // NOLINT(bugprone-macro-parentheses)
