#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "penstock/result.hpp"

namespace penstock::replay {

inline constexpr std::size_t max_line_bytes = 1 << 20;

// The lines of a file or a pipe, in bounded memory. They may end in LF, CRLF or CR.
class LineReader {
 public:
  enum class Status : std::uint8_t { line, too_long, end };

  // `-` is standard input.
  static Result<LineReader> open(const std::string& path);

  // `line` is valid until the next call.
  Result<Status> next(std::string_view& line);

  [[nodiscard]] std::size_t line_number() const { return line_number_; }

 private:
  LineReader(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  // Appends a block. Returns whether there was one.
  Result<bool> fill();

  std::string path_;
  Descriptor file_;
  std::string buffer_;
  std::size_t start_ = 0;
  std::size_t line_number_ = 0;
  bool after_return_ = false;
};

}  // namespace penstock::replay
