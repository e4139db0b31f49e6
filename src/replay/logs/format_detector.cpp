#include "replay/logs/format_detector.hpp"

#include "base/text.hpp"

namespace penstock::replay {
namespace {

using Kind = DetectedFormat::Kind;

constexpr std::size_t max_votes = 200;

// A line's vote has full weight, unless the line may well be some program's message.
constexpr int full_weight = 10;
constexpr int doubtful_weight = 1;

}  // namespace

std::unique_ptr<Format> make_format(const FieldMap& field_map, const DetectedFormat& detected) {
  switch (detected.kind) {
    case Kind::text:
      return make_text_format(field_map, *detected.text);
    case Kind::combined:
      return make_combined_format(field_map);
    case Kind::w3c:
      return make_w3c_format(field_map);
    case Kind::known_json:
      return make_json_format(field_map, collector_fields());
    case Kind::checks:
    case Kind::json:
      break;
  }
  return make_json_format(field_map);
}

FormatDetector::FormatDetector(const FieldMap& field_map)
    : field_map_(field_map), w3c_(make_w3c_format(field_map)), json_(make_json_format(field_map)) {
  const auto add = [&](const DetectedFormat& format) {
    text_formats_.emplace_back(format, make_format(field_map, format));
  };
  // Behind some prefixes Envoy's lines would also pass for combined ones, so the stricter formats go first.
  for (const TextFormat& description : text_formats()) {
    add({.kind = Kind::text, .name = description.name, .text = &description});
  }
  add({.kind = Kind::combined, .name = "combined"});
}

std::optional<DetectedFormat> FormatDetector::detect(std::span<const std::string_view> lines) {
  std::vector<Vote> totals;
  std::size_t votes = 0;
  for (const std::string_view line : lines) {
    const std::optional<Vote> cast = line.size() <= max_line_bytes ? vote(line) : std::nullopt;
    if (!cast) {
      continue;
    }
    if (const auto total = std::ranges::find(totals, cast->format, &Vote::format); total != totals.end()) {
      total->weight += cast->weight;
    } else {
      totals.push_back(*cast);
    }
    if (cast->weight == full_weight && ++votes == max_votes) {
      break;
    }
  }
  const auto winner = std::ranges::min_element(
      totals, {}, [](const Vote& total) { return std::pair(-total.weight, total.format.kind); });
  return winner != totals.end() ? std::optional{winner->format} : std::nullopt;
}

std::optional<FormatDetector::Vote> FormatDetector::vote(std::string_view line) {
  const Wrapper* const wrapper = find_wrapper(line);
  const std::optional<std::string> inner = wrapper != nullptr ? wrapper->unwrap(line) : std::nullopt;
  if (std::optional<Vote> cast = inner ? vote_bare(*inner) : std::nullopt) {
    cast->format.wrapper = wrapper;
    return cast;
  }
  std::optional<Vote> cast = vote_bare(line);
  // A collector may have parsed the line into fields of its object. Any line that can be read beats those.
  if (cast && inner && cast->format.kind == Kind::json) {
    cast->format.reads_wrapper = true;
    cast->weight = 0;
  }
  return cast;
}

std::optional<FormatDetector::Vote> FormatDetector::vote_bare(std::string_view line) {
  if (trim(line).starts_with('{')) {
    return vote_json(line);
  }
  for (const auto& [detected, format] : text_formats_) {
    if (match(*format, line) == Match::entry && last_fault().empty()) {
      return Vote{detected, full_weight};
    }
  }
  if (std::optional<Vote> cast = vote_json(line)) {
    return cast;
  }
  // The W3C reader remembers the last `#Fields`, so the entries after that vote too.
  const Match as_w3c = match(*w3c_, line);
  if ((as_w3c == Match::entry && last_fault().empty()) ||
      (as_w3c == Match::directive && line.find("#Fields:") != std::string_view::npos)) {
    return Vote{{.kind = Kind::w3c, .name = "w3c"}, full_weight};
  }
  return std::nullopt;
}

std::optional<FormatDetector::Vote> FormatDetector::vote_json(std::string_view line) {
  if (match(*json_, line) != Match::entry) {
    return std::nullopt;
  }
  const bool has_prefix = !trim(line).starts_with('{');
  const std::string_view object = json_part(line);
  const std::optional<std::string_view> writer = json_writer(object);
  if (!writer && (field_map_.describes_access_log() ? is_valid_check(object) : resembles_check(object))) {
    const Vote cast{{.kind = Kind::checks, .name = "checks"}, full_weight};
    return has_prefix ? std::nullopt : std::optional{cast};
  }
  if (!last_fault().empty()) {
    return std::nullopt;
  }
  // `app-1 | {"time": "...", "msg": "listening", "url": "..."}` has the fields of a request without a client.
  const bool is_doubtful = has_prefix && values_[client_slot].empty();
  return Vote{{.kind = writer ? Kind::known_json : Kind::json, .name = writer.value_or("json")},
              is_doubtful ? doubtful_weight : full_weight};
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
