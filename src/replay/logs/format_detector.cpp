#include "replay/logs/format_detector.hpp"

#include "base/text.hpp"

namespace penstock::replay {

FormatDetector::FormatDetector(const FieldMap& field_map)
    : field_map_(field_map), json_(make_json_format(field_map)) {
  // Behind some prefixes Envoy's lines would also pass for combined ones, so the stricter formats go first.
  for (const TextFormat& description : text_formats()) {
    text_formats_.push_back({description.name, make_text_format(field_map, description)});
  }
  text_formats_.push_back({"combined", make_combined_format(field_map)});
}

std::optional<DetectedFormat> FormatDetector::detect(std::string_view line) {
  const Wrapper* const wrapper = find_wrapper(line);
  if (const std::optional<std::string> inner = wrapper != nullptr ? wrapper->unwrap(line) : std::nullopt) {
    if (std::optional<DetectedFormat> found = detect_bare(*inner)) {
      found->wrapper = wrapper;
      return found;
    }
  }
  return detect_bare(line);
}

std::optional<DetectedFormat> FormatDetector::detect_bare(std::string_view line) {
  const bool starts_as_json = trim(line).starts_with('{');
  for (DetectedFormat& candidate : text_formats_) {
    if (!starts_as_json && match(*candidate.format, line) == Match::entry && last_fault().empty()) {
      return std::move(candidate);
    }
  }
  if (match(*json_, line) == Match::entry) {
    const std::string_view name = json_writer(json_part(line));
    if (name == "checks" ? starts_as_json : last_fault().empty()) {
      return DetectedFormat{name, std::move(json_)};
    }
  }
  // The format that is returned has seen no directive, so it reads no line that comes before this one.
  if (line.find("#Fields:") != std::string_view::npos &&
      match(*make_w3c_format(field_map_), line) == Match::directive) {
    return DetectedFormat{"w3c", make_w3c_format(field_map_)};
  }
  return std::nullopt;
}

std::string_view FormatDetector::explain(std::string_view line) {
  if (match(*json_, line) == Match::entry && !last_fault().empty()) {
    return last_fault();
  }
  if (trim(line).starts_with('{')) {
    return "the line is not valid JSON; put one whole object on each line";
  }
  return "the line is in no known format; give nginx's log_format with --format";
}

Match FormatDetector::match(Format& format, std::string_view line) {
  arena_.clear();
  arena_.reserve(arena_growth * line.size());
  values_.assign(field_map_.slots(), {});
  LineFields fields(values_.size(), arena_);
  fields.start(values_);
  return format.read(line, fields);
}

std::string_view FormatDetector::last_fault() {
  return find_fault(values_, times_.parse(values_[time_slot]).has_value());
}

}  // namespace penstock::replay
