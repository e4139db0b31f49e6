#include "replay/logs/log_file.hpp"

#include "base/error.hpp"

namespace penstock::replay {
namespace {

// Past this size, buffered records are released early.
constexpr std::size_t max_held_bytes = 48 << 20;

std::size_t memory_used(const Batch& batch) {
  return batch.bytes.size() + batch.arena.size() + batch.values.size() * sizeof(std::string_view) +
         batch.records.size() * sizeof(Record);
}

}  // namespace

bool LogFile::can_release() const {
  if (in_order_.empty() && out_of_order_.empty()) {
    return false;
  }
  const Buffered& next = late_record_is_next() ? out_of_order_.top() : in_order_.front();
  return parser_.holds_checks() || held_bytes_ > max_held_bytes || next.time + reorder_window < last_read_ ||
         next.time == Instant{};
}

std::optional<Error> LogFile::advance() {
  if (std::exchange(current_.record, nullptr) != nullptr && --current_.batch->unreleased == 0) {
    held_bytes_ -= memory_used(*current_.batch);
    spare_.splice(spare_.begin(), batches_, current_.batch);
    spare_.resize(std::min<std::size_t>(spare_.size(), 2));
  }
  while (!ended_ && !can_release()) {
    RETURN_IF_ERROR(read_batch());
  }
  if (late_record_is_next()) {
    current_ = out_of_order_.top();
    out_of_order_.pop();
  } else if (!in_order_.empty()) {
    current_ = in_order_.front();
    in_order_.pop_front();
  }
  return std::nullopt;
}

// Leaves whole lines in `bytes`. Returns whether the first has lost its start, for being too long.
Result<bool> LogFile::read_lines(std::string& bytes) {
  bool cut = false;
  bytes = partial_line_;
  partial_line_.clear();
  std::size_t searched = bytes.size();
  while (true) {
    ASSIGN_OR_RETURN(const bool more, source_.read(bytes));
    ended_ = !more;
    if (ended_) {
      bytes += cut ? "\n" : "";
      return cut;
    }
    if (parser_.needs_more(bytes)) {
      continue;
    }
    if (const std::size_t last = std::string_view(bytes).substr(searched).find_last_of("\r\n");
        last != std::string::npos) {
      partial_line_.assign(bytes, searched + last + 1);
      bytes.resize(searched + last + 1);
      return cut;
    }
    if (bytes.size() > max_line_bytes) {
      // A hole of zeros is no part of the line that follows it.
      cut = cut || bytes.find_first_not_of('\0') != std::string::npos;
      bytes = cut ? "x" : "";
    }
    searched = bytes.size();
  }
}

std::optional<Error> LogFile::read_batch() {
  spare_.resize(std::max<std::size_t>(spare_.size(), 1));
  const auto batch = spare_.begin();
  ASSIGN_OR_RETURN(const bool cut, read_lines(batch->bytes));
  parser_.parse(*batch, cut);
  if (batch->records.empty()) {
    return std::nullopt;
  }
  batches_.splice(batches_.end(), spare_, batch);
  held_bytes_ += memory_used(*batch);
  for (const Record& record : batch->records) {
    const Buffered held{.time = record.time, .record = &record, .batch = batch};
    if (parser_.holds_checks() || in_order_.empty() || record.time >= in_order_.back().time) {
      in_order_.push_back(held);
    } else {
      out_of_order_.push(held);
    }
  }
  // The earlier of two times is used, so that one wild timestamp releases no records.
  last_read_ = std::min(batch->records.back().time, batch->records[batch->records.size() / 2].time);
  return std::nullopt;
}

}  // namespace penstock::replay
