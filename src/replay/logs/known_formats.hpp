#pragma once

#include "replay/logs/format.hpp"

// The formats and collectors that are recognised without a flag. fields.cpp has the names of their fields.
namespace penstock::replay {

// They are in the order in which to try them.
std::span<const TextFormat> text_formats();

// Names the program that wrote a JSON object, if it is a known one.
std::optional<std::string_view> json_writer(std::string_view object);

// The fields that a collector may merge into the object of a known program.
std::span<const std::string_view> collector_fields();

// Whether a JSON object is a recorded check without a fault.
bool is_valid_check(std::string_view object);

// Whether a JSON object is a recorded check, perhaps with a fault such as a misspelt field.
bool resembles_check(std::string_view object);

// A collector that stores each line as a string in a JSON object of its own.
struct Wrapper {
  std::string_view line_field;
  std::string_view marker;  // Another field that its objects have.

  // Returns the line that `text` wraps, if it wraps one.
  [[nodiscard]] std::optional<std::string> unwrap(std::string_view text) const;
};

// Returns null unless a known collector wrapped the line.
const Wrapper* find_wrapper(std::string_view line);

}  // namespace penstock::replay
