#pragma once

#include "replay/logs/known_formats.hpp"
#include "replay/logs/times.hpp"

namespace penstock::replay {

struct DetectedFormat {
  std::string_view name;
  std::unique_ptr<Format> format;
  const Wrapper* wrapper = nullptr;  // Null if the lines are bare.
};

// Tries single lines in every known format.
class FormatDetector {
 public:
  explicit FormatDetector(const FieldMap& field_map);

  // Returns the format in which the line can be read. The detector must not be used after it has found one.
  std::optional<DetectedFormat> detect(std::string_view line);

  // Says why a bare line has no format, and what to do.
  std::string_view explain(std::string_view line);

 private:
  std::optional<DetectedFormat> detect_bare(std::string_view line);
  Match match(Format& format, std::string_view line);
  std::string_view last_fault();

  const FieldMap& field_map_;
  std::vector<DetectedFormat> text_formats_;
  std::unique_ptr<Format> json_;
  std::string arena_;
  std::vector<std::string_view> values_;
  LogTimeParser times_;
};

}  // namespace penstock::replay
