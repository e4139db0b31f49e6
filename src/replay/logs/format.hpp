#pragma once

#include "replay/logs/fields.hpp"

namespace penstock::replay {

inline constexpr std::size_t max_line_bytes = 1 << 20;

enum class Match : std::uint8_t {
  none,       // The line does not have the format.
  entry,      // The line's fields have been offered.
  directive,  // The line describes the log, and is no entry of it.
};

// A kind of access log. Every format but a user's own passes over a collector's prefix.
class Format {
 public:
  virtual ~Format() = default;

  virtual Match read(std::string_view line, LineFields& fields) = 0;
};

// The common and combined formats, with Apache's virtual host before them and any fields after.
std::unique_ptr<Format> make_combined_format(const FieldMap& field_map);

// A user's nginx log_format: its string, or the whole directive.
Result<std::unique_ptr<Format>> make_template_format(const FieldMap& field_map, std::string_view log_format);

// A test that a variable's value must pass.
struct ValueRule {
  std::string_view variable;
  bool (*accepts)(std::string_view value);
};

// A program's fixed text format. A line may have any of the layouts.
struct TextFormat {
  std::string_view name;
  // Each is written as an nginx log_format. A variable that no quote or bracket opens is one word.
  std::vector<std::string_view> layouts;
  bool has_backslash_escapes = false;
  std::vector<ValueRule> rules{};  // They tell the format from others of the same shape.
};
std::unique_ptr<Format> make_text_format(const FieldMap& field_map, const TextFormat& description);

// One JSON object on each line. The `last_resorts` are fields that fill a built-in slot only if no other
// does.
std::unique_ptr<Format> make_json_format(const FieldMap& field_map,
                                         std::span<const std::string_view> last_resorts = {});

// The W3C extended format, in which a `#Fields` directive names the columns of the lines after it.
std::unique_ptr<Format> make_w3c_format(const FieldMap& field_map);

// Returns why a line's fields make no record, or nothing if they make one.
inline std::string_view find_fault(std::span<const std::string_view> values, bool has_time) {
  if (!has_time) {
    return "the line has no time that can be read; name its field with --field time=NAME, or check --format";
  }
  if (std::ranges::all_of(values.subspan(client_slot, query_slot - client_slot), &std::string_view::empty)) {
    return "the line names neither a client nor a request; name their fields with --field ip=NAME and "
           "path=NAME";
  }
  return {};
}

// Returns the line from its first brace on, which leaves out a collector's prefix.
constexpr std::string_view json_part(std::string_view line) {
  return line.substr(std::min(line.find('{'), line.size()));
}

}  // namespace penstock::replay
