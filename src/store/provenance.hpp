#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace penstock::store {

// What chose a limit's numbers for a request.
enum class NumbersSource : std::uint8_t { base, file_override, live_override, attribute };
inline constexpr std::array<std::string_view, 4> numbers_source_names{"base", "file", "live", "attribute"};

// Why a limit met a request as it did. Stores ignore this; it lets a refusal be explained afterwards.
// Attributes are written as in a subject, so secrets are hashes.
struct Provenance {
  NumbersSource source = NumbersSource::base;
  std::string when{};        // The conditions of the override that chose the numbers.
  std::string blocked_on{};  // The subject of the operator's block, if there is one.
  // What the policy read of the request beyond its subjects. An absent attribute has an empty value. So has
  // a list, and its items that chose an override follow under the same name.
  std::string attributes{};

  // The strings keep their buffers.
  void clear() {
    source = NumbersSource::base;
    when.clear();
    blocked_on.clear();
    attributes.clear();
  }
};

}  // namespace penstock::store
