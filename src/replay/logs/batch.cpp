#include "replay/logs/batch.hpp"

#include "base/text.hpp"
#include "identity/json_field.hpp"

namespace penstock::replay {
namespace {

using Kind = Record::Kind;

bool has_field(std::string_view line, std::string_view path) {
  const identity::JsonField found = identity::find_json_field(line, path, false);
  return found.not_scalar || !found.values.empty();
}

// Names the program that wrote a line of JSON, or `checks` for Penstock's own JSON Lines.
std::string_view writer_of(std::string_view line) {
  if (has_field(line, "request.uri")) {
    return "caddy";
  }
  if (has_field(line, "policies") || has_field(line, "ticket") || has_field(line, "attributes") ||
      (has_field(line, "request.path") && !has_field(line, "status"))) {
    return "checks";
  }
  return has_field(line, "RequestPath") || has_field(line, "ClientHost") ? "traefik" : "json";
}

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

void BatchParser::detect(Batch& batch) {
  std::vector<std::string_view> values(field_map_.slots());
  LineFields fields(field_map_.slots(), batch.arena);
  for (const std::string_view line : split_) {
    const bool is_json = trim(line).starts_with('{');
    if (line.size() > max_line_bytes ||
        (is_json && !identity::find_json_field(line, "time", false).readable)) {
      continue;
    }
    const std::string_view name = is_json ? writer_of(line) : "combined";
    format_ = is_json ? make_json_format(field_map_) : make_combined_format(field_map_);
    std::ranges::fill(values, std::string_view());
    Record record;
    read(line, values, fields, record);
    batch.arena.clear();
    holds_checks_ = name == "checks";
    if (holds_checks_ || record.kind != Kind::unreadable) {
      name_ = name;
      return;
    }
    format_.reset();
  }
}

void BatchParser::read(std::string_view line, std::span<std::string_view> values, LineFields& fields,
                       Record& record) {
  fields.start(values);
  const bool matches = format_->read(line, fields);
  const std::optional<Instant> time = matches ? times_.parse(values[time_slot]) : std::nullopt;
  last_time_ = time.value_or(last_time_);
  if (holds_checks_) {
    record.kind = Kind::check;
    record.text = line;
  } else if (!matches) {
    record.text = "the line is not in the log's format";
  } else if (!time) {
    record.text =
        "the line has no time that can be read; check --format, or name its field with --field time=NAME";
  } else if (std::ranges::all_of(values.subspan(client_slot, query_slot - client_slot),
                                 &std::string_view::empty)) {
    record.text =
        "the line names neither a client nor a request; name their fields with --field ip=NAME and path=NAME";
  } else {
    record.kind = complete_request(values) ? Kind::request : Kind::no_request;
    record.values = values.data();
  }
}

void BatchParser::parse(Batch& batch, bool cut) {
  split(batch.bytes);
  batch.arena.clear();
  batch.arena.reserve(batch.bytes.size());
  batch.records.clear();
  if (!format_) {
    detect(batch);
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
    } else if (format_) {
      read(line, free.first(slots), fields, record);
      free = free.subspan(slots);
    } else if (trim(line).starts_with('{') && has_field(line, "log") && has_field(line, "stream")) {
      record.text = "the line is wrapped by Docker; pipe `docker logs` in, and name the log -";
    } else if (trim(line).starts_with('{')) {
      record.kind = Kind::check;
      record.text = line;
    } else {
      record.text = "the line is in no known format; give nginx's log_format with --format";
    }
    record.time = last_time_;
    (record.kind >= Kind::too_long ? failed_once_ : read_once_) = true;
  }
  batch.unreleased = batch.records.size();
}

}  // namespace penstock::replay
