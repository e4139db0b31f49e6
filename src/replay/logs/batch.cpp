#include "replay/logs/batch.hpp"

#include <fmt/core.h>

#include <boost/json/parse.hpp>

#include "base/text.hpp"

namespace penstock::replay {
namespace {

using Kind = Record::Kind;

constexpr std::size_t min_sample_bytes = 64 << 10;
constexpr std::size_t max_detailed_causes = 16;
constexpr std::size_t max_listed_bytes = 300;

// Finds the method and the target. Returns whether there was a request.
bool complete_request(std::span<std::string_view> values) {
  std::string_view& method = values[method_slot];
  std::string_view& target = values[target_slot];
  if (std::string_view line = values[request_slot]; !line.empty()) {
    method = take_until(line, ' ');
    const std::size_t space = line.rfind(' ');
    target = line.substr(space + 1).starts_with("HTTP/") && space != std::string_view::npos
                 ? line.substr(0, space)
                 : line;
  } else if (method.empty()) {
    method = "GET";
  }
  const std::string_view logger = values[logger_slot];
  if (logger.starts_with("http.") && !logger.starts_with("http.log.access")) {
    return false;  // Caddy's other loggers repeat a request of its access log.
  }
  return (!target.empty() || values[request_slot].empty()) && target != "-" && method != "-" &&
         !method.empty() && all_between(method, '-', 'z');
}

// Names a JSON object's fields, for a user who has to choose one.
std::string list_fields(std::string_view line) {
  boost::json::error_code code;
  const boost::json::value parsed = boost::json::parse(json_part(line), code);
  std::string names;
  if (const boost::json::object* const object = parsed.if_object()) {
    for (const auto& field : *object) {
      names += names.empty() ? "" : ", ";
      names += field.key();
    }
  }
  return names.empty() ? "" : "its fields are " + printable(names, max_listed_bytes);
}

std::string unwrapped(std::string_view line) {
  const Wrapper* const wrapper = find_wrapper(line);
  return (wrapper != nullptr ? wrapper->unwrap(line) : std::nullopt).value_or(std::string(line));
}

}  // namespace

// A line may end in LF, CRLF or CR.
void BatchParser::split(std::string_view bytes) {
  split_.clear();
  bytes.remove_prefix(after_return_ && bytes.starts_with('\n') ? 1 : 0);
  after_return_ = bytes.ends_with('\r');
  const bool has_returns = bytes.find('\r') != std::string_view::npos;
  while (!bytes.empty()) {
    const std::size_t end =
        has_returns
            ? static_cast<std::size_t>(
                  std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; }) - bytes.begin())
            : std::min(bytes.find('\n'), bytes.size());
    std::string_view line = bytes.substr(0, end);
    bytes.remove_prefix(std::min(end + (bytes.substr(end).starts_with("\r\n") ? 2 : 1), bytes.size()));
    // Joined files have byte order marks in the middle, and a file cut by copytruncate starts with zeros.
    line.remove_prefix(line.starts_with("\xef\xbb\xbf") ? 3 : 0);
    line.remove_prefix(line.starts_with('\0') ? std::min(line.find_first_not_of('\0'), line.size()) : 0);
    split_.push_back(line);
  }
}

void BatchParser::detect() {
  if (!detector_) {
    detector_ = std::make_unique<FormatDetector>(field_map_);
  }
  if (const std::optional<DetectedFormat> found = detector_->detect(split_)) {
    name_ = found->name;
    format_ = make_format(field_map_, *found);
    wrapper_ = found->wrapper;
    holds_checks_ = found->kind == DetectedFormat::Kind::checks;
    reads_wrapper_ = found->reads_wrapper;
    detector_.reset();
  }
}

// A valid check leaves no doubt, so checks that are piped in are answered as they come.
bool BatchParser::needs_more(std::string_view bytes) const {
  return !format_ && bytes.size() < min_sample_bytes && !is_valid_check(bytes.substr(0, bytes.find('\n')));
}

// Only the first few causes get a detail, since each must be stored for as long as its record.
template <typename Describe>
std::string_view BatchParser::with_detail(std::string_view cause, Describe describe) {
  const std::string detail = detailed_causes_.size() < max_detailed_causes ? describe() : "";
  return detail.empty() ? cause : detailed_causes_.emplace_back(fmt::format("{} ({})", cause, detail));
}

bool BatchParser::read(std::string_view line, std::span<std::string_view> values, LineFields& fields,
                       Record& record) {
  if (const std::optional<std::string> inner = wrapper_ != nullptr ? wrapper_->unwrap(line) : std::nullopt) {
    line = fields.keep(*inner);
    if (trim(line).empty()) {
      return false;
    }
  }
  fields.start(values);
  const Match match = format_->read(line, fields);
  if (match == Match::directive) {
    return false;
  }
  const std::optional<Instant> time = match == Match::entry ? times_.parse(values[time_slot]) : std::nullopt;
  last_time_ = time.value_or(last_time_);
  if (holds_checks_) {
    record.kind = Kind::check;
    record.text = line;
  } else if (match == Match::none) {
    record.text = with_detail("the line is not in the log's format", [&] { return std::string(name_); });
  } else if (const std::string_view fault = find_fault(values, time.has_value()); !fault.empty()) {
    record.text = with_detail(fault, [&] { return list_fields(line); });
  } else if (!complete_request(values)) {
    record.kind = Kind::no_request;
  } else {
    if (!clients_.read(values, fields)) {
      record.text = std::exchange(values[client_slot], {});
    }
    record.kind = Kind::request;
    record.values = values.data();
  }
  return true;
}

void BatchParser::parse(Batch& batch, bool cut) {
  split(batch.bytes);
  batch.arena.clear();
  batch.arena.reserve(arena_growth * batch.bytes.size());
  batch.records.clear();
  if (!format_) {
    detect();
  }
  const std::size_t slots = field_map_.slots();
  LineFields fields(slots, batch.arena);
  const auto has_text = [](std::string_view line) { return !trim(line).empty(); };
  batch.values.assign(format_ ? slots * static_cast<std::size_t>(std::ranges::count_if(split_, has_text)) : 0,
                      {});
  std::span<std::string_view> free = batch.values;
  for (const std::string_view line : split_) {
    ++lines_;
    const bool too_long = std::exchange(cut, false) || line.size() > max_line_bytes;
    if (!too_long && !has_text(line)) {
      continue;
    }
    Record& record = batch.records.emplace_back();
    record.line = lines_;
    if (too_long) {
      record.kind = Kind::too_long;
      record.text = "the line is over 1 MiB; put one record on each line";
    } else if (!format_) {
      const std::string inner = unwrapped(line);
      record.text = with_detail(detector_->explain(inner), [&] { return list_fields(inner); });
    } else {
      const bool is_record = read(line, free.first(slots), fields, record);
      free = free.subspan(slots);
      if (!is_record) {
        batch.records.pop_back();
        continue;
      }
    }
    record.time = last_time_;
    (record.kind >= Kind::too_long ? failed_once_ : read_once_) = true;
  }
  batch.unreleased = batch.records.size();
}

}  // namespace penstock::replay
