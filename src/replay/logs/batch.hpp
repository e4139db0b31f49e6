#pragma once

#include <deque>

#include "replay/logs/clients.hpp"
#include "replay/logs/format_detector.hpp"
#include "replay/logs/times.hpp"

namespace penstock::replay {

// One line of a log.
struct Record {
  enum class Kind : std::uint8_t {
    request,
    check,       // A line of Penstock's JSON Lines, parsed later.
    no_request,  // The server could not parse the request, so no limiter would have seen it.
    too_long,
    unreadable,
  };

  Instant time;  // For a line that has none, that of the line before.
  Kind kind = Kind::unreadable;
  std::size_t line = 0;
  // A check's JSON, or why the line cannot be read. For a request, this is what its client field held if
  // that was no client; the client's slot is then empty.
  std::string_view text;
  const std::string_view* values = nullptr;  // By slot, with the method and any target filled in.
};

// Whole lines, and the records that borrow from them.
struct Batch {
  std::string bytes;
  std::string arena;
  std::vector<std::string_view> values;
  std::vector<Record> records;
  std::size_t unreleased = 0;
};

// Turns one log's lines into records, and finds out its format from the first batch that it can read.
class BatchParser {
 public:
  // If `given` is null, the format is detected.
  BatchParser(const FieldMap& field_map, ClientReader& clients, std::unique_ptr<Format> given)
      : field_map_(field_map),
        clients_(clients),
        format_(std::move(given)),
        name_(format_ ? "given" : "unknown") {}

  // Whether the start of a batch is too short to decide the log's format. A pipe may bring a line at a time.
  [[nodiscard]] bool needs_more(std::string_view bytes) const;

  // Fills in the rest of `batch` from its bytes. If `cut`, its first line has lost its start.
  void parse(Batch& batch, bool cut);

  [[nodiscard]] std::string_view format_name() const { return name_; }
  [[nodiscard]] bool holds_checks() const { return holds_checks_; }
  [[nodiscard]] bool reads_wrapper() const { return reads_wrapper_; }  // See DetectedFormat.
  [[nodiscard]] bool has_read_nothing() const { return failed_once_ && !read_once_; }
  [[nodiscard]] std::size_t lines() const { return lines_; }

 private:
  void split(std::string_view bytes);
  void detect();
  // Returns false for a line that is no record, such as a directive.
  bool read(std::string_view line, std::span<std::string_view> values, LineFields& fields, Record& record);
  template <typename Describe>
  std::string_view with_detail(std::string_view cause, Describe describe);

  const FieldMap& field_map_;
  ClientReader& clients_;
  std::unique_ptr<Format> format_;
  std::unique_ptr<FormatDetector> detector_;  // Null once the format is known.
  const Wrapper* wrapper_ = nullptr;
  std::string_view name_;
  bool holds_checks_ = false;
  bool reads_wrapper_ = false;
  bool after_return_ = false;
  bool failed_once_ = false;
  bool read_once_ = false;
  std::size_t lines_ = 0;
  std::vector<std::string_view> split_;
  LogTimeParser times_;
  Instant last_time_;
  std::deque<std::string> detailed_causes_;  // The first few unreadable records borrow from these.
};

}  // namespace penstock::replay
