#pragma once

#include <deque>
#include <list>
#include <queue>

#include "replay/logs/batch.hpp"
#include "replay/logs/byte_source.hpp"

namespace penstock::replay {

// Servers log a request when it ends, from several buffers. Lines this late are reordered.
inline constexpr Micros reorder_window = std::chrono::seconds{60};

// One log's records in the order of their times, or for our JSON Lines as they come.
class LogFile {
 public:
  LogFile(std::string path, ByteSource source, BatchParser parser)
      : path_(std::move(path)), source_(std::move(source)), parser_(std::move(parser)) {}

  // Moves on to the next record. After an error there is none.
  std::optional<Error> advance();

  // Null at the end. Valid until the next advance().
  [[nodiscard]] const Record* current() const { return current_.record; }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const ByteSource& source() const { return source_; }
  [[nodiscard]] const BatchParser& parser() const { return parser_; }

 private:
  struct Buffered {
    Instant time;
    const Record* record = nullptr;
    std::list<Batch>::iterator batch;

    friend bool operator>(const Buffered& a, const Buffered& b) {
      return a.time != b.time ? a.time > b.time : a.record->line > b.record->line;
    }
  };

  [[nodiscard]] bool late_record_is_next() const {
    return !out_of_order_.empty() && (in_order_.empty() || in_order_.front() > out_of_order_.top());
  }
  [[nodiscard]] bool can_release() const;
  std::optional<Error> read_batch();
  Result<bool> read_lines(std::string& bytes);

  std::string path_;
  ByteSource source_;
  BatchParser parser_;
  std::string partial_line_;
  bool ended_ = false;
  std::list<Batch> batches_;
  std::list<Batch> spare_;
  std::size_t held_bytes_ = 0;
  std::deque<Buffered> in_order_;
  std::priority_queue<Buffered, std::vector<Buffered>, std::greater<>> out_of_order_;
  Instant last_read_;
  Buffered current_;
};

}  // namespace penstock::replay
