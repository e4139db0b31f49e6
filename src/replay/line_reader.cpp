#include "replay/line_reader.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "base/file.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t block_size = 65536;

Error unreadable(const std::string& path, std::string_view why) {
  return {"unreadable_file", fmt::format("cannot read {}: {}", path, why)};
}

}  // namespace

Result<LineReader> LineReader::open(const std::string& path) {
  Descriptor file(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    return unreadable(path, describe_errno(errno));
  }
  return LineReader(path, std::move(file));
}

Result<bool> LineReader::fill() {
  buffer_.erase(0, std::exchange(start_, 0));
  const std::size_t held = buffer_.size();
  buffer_.resize(held + block_size);
  const ssize_t size = ::read(file_.get(), &buffer_[held], block_size);
  if (size < 0) {
    return unreadable(path_, describe_errno(errno));
  }
  buffer_.resize(held + static_cast<std::size_t>(size));
  if (line_number_ == 0 && held == 0) {
    if (buffer_.starts_with("\x1f\x8b")) {
      return unreadable(path_, "it is compressed; pipe it through zcat, and name the log -");
    }
    if (buffer_.starts_with("\xff\xfe") || buffer_.starts_with("\xfe\xff") ||
        buffer_.substr(0, 4).find('\0') != std::string::npos) {
      return unreadable(path_, "it is UTF-16, or not text; convert it to UTF-8");
    }
  }
  return size > 0;
}

Result<LineReader::Status> LineReader::next(std::string_view& line) {
  bool too_long = false;
  while (true) {
    if (start_ < buffer_.size() && std::exchange(after_return_, false) && buffer_[start_] == '\n') {
      ++start_;
    }
    const std::string_view held = std::string_view(buffer_).substr(start_);
    line = {held.begin(), std::ranges::find_if(held, [](char c) { return c == '\n' || c == '\r'; })};
    if (line.size() < held.size()) {
      after_return_ = held[line.size()] == '\r';
      start_ += line.size() + 1;
      break;
    }
    if (held.size() > max_line_bytes) {
      too_long = true;
      start_ = buffer_.size();
    }
    const Result<bool> more = fill();
    if (!more) {
      return more.error();
    }
    if (!*more) {
      if (buffer_.empty() && !too_long) {
        return Status::end;
      }
      line = buffer_;
      start_ = buffer_.size();
      break;
    }
  }
  ++line_number_;
  return too_long || line.size() > max_line_bytes ? Status::too_long : Status::line;
}

}  // namespace penstock::replay
