#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <variant>

#include "base/time.hpp"

// Logs to standard error. Thread-safe. Pass untrusted text through quote(), or as a field.
namespace penstock::log {

enum class Format : std::uint8_t { text, json };

struct Field {
  std::string_view name;
  std::variant<std::string_view, std::int64_t> value;
};

// Limits a repeated log line to one in each interval.
class RateLimit {
 public:
  bool due(Micros interval);

 private:
  std::atomic<Deadline> last_{Deadline::min()};
};

void set_format(Format format);

void info(std::string_view line, std::initializer_list<Field> fields = {});
void warn(std::string_view line);
void error(std::string_view line);

}  // namespace penstock::log
