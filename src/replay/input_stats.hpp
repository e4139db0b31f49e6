#pragma once

#include "replay/logs/log_reader.hpp"

namespace penstock::replay {

// Counts what a pass over the logs could and could not use.
struct InputStats {
  static constexpr std::int64_t errors_shown = 5;

  void note_time(Instant time) {
    late += time < latest ? 1 : 0;
    earliest = std::min(earliest, time);
    latest = std::max(latest, time);
    has_fractions = has_fractions || unix_micros(time) % 1'000'000 != 0;
  }

  void record_error(const LogReader& reader, const Error& error) {
    if (++unreadable <= errors_shown) {
      first_errors.push_back(reader.place() + ": " + error.message);
    }
  }

  // Call at the end, to collect the warnings. Fails if no record could be used, or if some log had no
  // readable line.
  [[nodiscard]] std::optional<Error> final_error(const LogReader& reader) {
    warnings = reader.warnings();
    if (earliest <= latest) {
      return reader.error_if_unreadable();
    }
    std::string message;
    for (const std::string& error : first_errors) {
      message += error + '\n';
    }
    message += "no record could be decided; give an access log, or JSON Lines of checks with their times";
    if (std::ranges::any_of(reader.files(),
                            [](const LogFile& file) { return file.parser().holds_checks(); })) {
      message +=
          ". If these lines are an access log, name its fields with --field time=NAME and --field ip=NAME";
    }
    return Error{"no_records", message};
  }

  std::int64_t unreadable = 0;  // Also those that the server would answer with a 400.
  std::int64_t without_request = 0;
  std::int64_t late = 0;  // Came after a record with a later time.
  Instant earliest = Instant::max();
  Instant latest{};
  bool has_fractions = false;
  std::vector<std::string> first_errors;  // Each reads `file:line: cause; remedy`.
  std::vector<std::string> warnings;      // Why the clients may have been told apart wrongly, with remedies.
};

}  // namespace penstock::replay
