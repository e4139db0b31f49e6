#pragma once

#include "replay/logs/known_formats.hpp"
#include "replay/logs/times.hpp"

namespace penstock::replay {

// What a line is written in.
struct DetectedFormat {
  // If two formats get equal votes, the earlier kind wins.
  enum class Kind : std::uint8_t { checks, text, combined, w3c, known_json, json };

  Kind kind;
  std::string_view name;             // For the report.
  const TextFormat* text = nullptr;  // Only for Kind::text.
  const Wrapper* wrapper = nullptr;  // Null if the lines are bare.
  // The lines are a collector's objects. What they wrap has no known format, so their own fields are read.
  bool reads_wrapper = false;

  friend bool operator==(const DetectedFormat&, const DetectedFormat&) = default;
};

// Returns a reader that has seen no line yet.
std::unique_ptr<Format> make_format(const FieldMap& field_map, const DetectedFormat& detected);

// Tries lines in every known format.
class FormatDetector {
 public:
  explicit FormatDetector(const FieldMap& field_map);

  // Returns the format that most of the first readable lines have, or nothing if no line is readable.
  std::optional<DetectedFormat> detect(std::span<const std::string_view> lines);

  // Says why a bare line has no format, and what to do.
  std::string_view explain(std::string_view line);

 private:
  struct Vote {
    DetectedFormat format;
    int weight;
  };

  std::optional<Vote> vote(std::string_view line);
  std::optional<Vote> vote_bare(std::string_view line);
  std::optional<Vote> vote_json(std::string_view line);
  Match match(Format& format, std::string_view line);
  std::string_view last_fault();

  const FieldMap& field_map_;
  std::vector<std::pair<DetectedFormat, std::unique_ptr<Format>>> text_formats_;
  std::unique_ptr<Format> w3c_;
  std::unique_ptr<Format> json_;
  std::string arena_;
  std::vector<std::string_view> values_;
  LogTimeParser times_;
};

}  // namespace penstock::replay
