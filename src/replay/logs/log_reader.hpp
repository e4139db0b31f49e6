#pragma once

#include <functional>

#include "replay/logs/log_file.hpp"

namespace penstock::replay {

struct Input {
  std::vector<std::string> logs;
  std::optional<std::string> format;          // An nginx log_format.
  std::map<std::string, std::string> fields;  // See FieldMap.

  // Gets the bytes read and the total, which is 0 if unknown. Returning false ends the run.
  std::function<bool(std::int64_t done, std::int64_t total)> on_progress;

  [[nodiscard]] bool can_be_read_again() const;  // Whether every log is a regular file.
};

// The records of several logs as one stream, in the order of their times.
class LogReader {
 public:
  // If `as_given`, logs of our JSON Lines follow one another whatever their times.
  static Result<LogReader> open(const Input& input, const FieldMap& field_map, bool as_given);

  // Null at the end. Valid until the next call.
  Result<const Record*> next();

  // Call at the end. Fails if any log had no readable line.
  [[nodiscard]] std::optional<Error> error_if_unreadable() const;

  // Call at the end. Says why the clients may have been told apart wrongly.
  [[nodiscard]] std::vector<std::string> warnings() const;

  // Returns the last record's `file:line`.
  [[nodiscard]] std::string place() const;

  [[nodiscard]] const std::deque<LogFile>& files() const { return files_; }

 private:
  LogReader(const Input& input, const FieldMap& field_map)
      : input_(&input), clients_(std::make_unique<ClientReader>(field_map)) {}

  [[nodiscard]] bool is_later(std::size_t a, std::size_t b) const;
  [[nodiscard]] bool report_progress() const;

  const Input* input_;
  std::unique_ptr<ClientReader> clients_;  // The files refer to it, so it must not move.
  std::deque<LogFile> files_;
  std::vector<std::size_t> waiting_;  // A heap of the files that have a record.
  std::vector<Instant> starts_;
  std::optional<std::size_t> current_;  // The file of the last record.
  bool merging_ = true;
  std::size_t records_ = 0;
};

}  // namespace penstock::replay
