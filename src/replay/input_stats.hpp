#pragma once

#include <string>
#include <vector>

#include "replay/logs/log_reader.hpp"

namespace penstock::replay {

struct InputStats {
  static constexpr std::size_t faults_shown = 5;

  void note_time(Instant time) {
    late += time < latest ? 1 : 0;
    earliest = std::min(earliest, time);
    latest = std::max(latest, time);
    has_fractions = has_fractions || unix_micros(time) % 1'000'000 != 0;
  }

  void record_error(const LogReader& reader, const Error& fault) {
    if (++unreadable <= static_cast<std::int64_t>(faults_shown)) {
      first_errors.push_back(reader.place() + ": " + fault.message);
    }
  }

  // Returns an error if no record could be used.
  [[nodiscard]] std::optional<Error> error_if_empty() const {
    if (earliest <= latest) {
      return std::nullopt;
    }
    std::string message;
    for (const std::string& fault : first_errors) {
      message += fault + '\n';
    }
    return Error{
        "no_records",
        message + "no record could be decided; give an access log, or JSON Lines of checks with their times"};
  }

  std::int64_t unreadable = 0;  // Also those that the server would answer with a 400.
  std::int64_t without_request = 0;
  std::int64_t late = 0;  // Came after a record with a later time.
  Instant earliest = Instant::max();
  Instant latest{};
  bool has_fractions = false;
  std::vector<std::string> first_errors;  // Each reads `file:line: cause; remedy`.
};

}  // namespace penstock::replay
