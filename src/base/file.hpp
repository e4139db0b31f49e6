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

// The words for an errno value.
std::string describe_errno(int code);

// The whole of a file that holds `max_bytes` at most.
Result<std::string> read_file(const std::string& path, std::size_t max_bytes);

// The paths of the files in a folder and below it, sorted. Names that start with a dot are left out.
Result<std::vector<std::string>> list_files(const std::string& folder);

}  // namespace penstock
