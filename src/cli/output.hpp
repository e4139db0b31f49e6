#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace penstock::cli {

using Row = std::vector<std::string>;

// Aligns columns with spaces. Rows must be equally long.
std::string format_table(const std::vector<Row>& rows);

// Writes one line. finish_output() reports a failure to write to standard output.
inline void print(std::FILE* stream, std::string_view line) {
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stream));
  static_cast<void>(std::fputc('\n', stream));
}

// These two return the exit status.
inline int fail(std::string_view message) {
  print(stderr, message);
  return 1;
}

inline int finish_output() {
  return std::fflush(stdout) == 0 && std::ferror(stdout) == 0 ? 0 : fail("cannot write to standard output");
}

}  // namespace penstock::cli
