#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace penstock::log {
namespace {

// Not spdlog's default logger, which belongs to the program that links the library.
spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("penstock", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  return instance;
}

}  // namespace

void info(std::string_view line) { logger().log(spdlog::level::info, line); }
void warn(std::string_view line) { logger().log(spdlog::level::warn, line); }
void error(std::string_view line) { logger().log(spdlog::level::err, line); }

}  // namespace penstock::log
