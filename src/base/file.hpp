#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "penstock/result.hpp"

namespace penstock {

struct FileCloser {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

std::string describe_errno(int code);

// Reads a whole file of at most `max_bytes`.
Result<std::string> read_file(const std::string& path, std::size_t max_bytes);

// The paths of the files in a folder and below it, sorted. Names that start with a dot are left out.
Result<std::vector<std::string>> list_files(const std::string& folder);

}  // namespace penstock
