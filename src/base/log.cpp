#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <atomic>

#include "base/text.hpp"

namespace penstock::log {
namespace {

std::atomic<Format> chosen_format = Format::text;

// Not spdlog's default logger, which belongs to the program that links the library. It is never destroyed,
// since a static Limiter may log as the program exits.
spdlog::logger* make_logger(const std::string& pattern) {
  auto* const made = new spdlog::logger("penstock", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  made->set_pattern(pattern, spdlog::pattern_time_type::utc);
  return made;
}

void write(spdlog::level::level_enum level, std::string_view message, std::initializer_list<Field> fields) {
  static spdlog::logger* const as_text = make_logger("%Y-%m-%dT%H:%M:%S.%eZ %l %v");
  static spdlog::logger* const as_json =
      make_logger(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})");
  const bool json = chosen_format == Format::json;
  std::string line;
  json ? append_json_string(line, message) : static_cast<void>(line += message);
  for (const Field& field : fields) {
    line += json ? ",\"" : " ";
    line += field.name;
    line += json ? "\":" : "=";
    if (const auto* text = std::get_if<std::string_view>(&field.value)) {
      append_json_string(line, json ? std::string(*text) : printable(*text));
    } else {
      append_number(line, std::get<std::int64_t>(field.value));
    }
  }
  (json ? as_json : as_text)->log(level, line);
}

}  // namespace

bool RateLimit::due(Micros interval) {
  const Deadline now = Monotonic::now();
  Deadline last = last_;
  return last < now - interval && last_.compare_exchange_strong(last, now);
}

void set_format(Format format) { chosen_format = format; }

void info(std::string_view line, std::initializer_list<Field> fields) {
  write(spdlog::level::info, line, fields);
}
void warn(std::string_view line) { write(spdlog::level::warn, line, {}); }
void error(std::string_view line) { write(spdlog::level::err, line, {}); }

}  // namespace penstock::log
