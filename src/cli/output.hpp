#pragma once

#include <cstdio>
#include <string_view>

namespace penstock::cli {

// A stream that has failed is found by ferror afterwards.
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
