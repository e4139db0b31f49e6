#include "base/file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/text.hpp"

namespace penstock {

std::string describe_errno(int code) { return std::generic_category().message(code); }

Result<std::string> read_file(const std::string& path, std::size_t max_bytes) {
  const auto failure = [&](const std::string& cause) {
    return Error{"unreadable_file", fmt::format("cannot read {}: {}", path, cause)};
  };
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) {
    return failure(describe_errno(errno));
  }
  std::string text;
  std::array<char, 16384> block{};
  while (std::feof(file.get()) == 0) {
    const std::size_t size = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get()) != 0) {
      return failure(describe_errno(errno));
    }
    text.append(block.data(), size);
    if (text.size() > max_bytes) {
      return failure(fmt::format("it is over {} bytes", with_commas(static_cast<std::int64_t>(max_bytes))));
    }
  }
  return text;
}

Result<std::vector<std::string>> list_files(const std::string& folder) {
  namespace fs = std::filesystem;
  constexpr std::size_t max_entries = 10'000;
  std::vector<std::string> files;
  std::error_code error;
  std::size_t seen = 0;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink, error);
       !error && entry != fs::end(entry); entry.increment(error)) {
    if (++seen > max_entries) {
      return Error{"bad_config", folder + " holds over 10,000 files; name a smaller folder"};
    }
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (std::error_code ignored; !entry->is_directory(ignored)) {
      files.push_back(entry->path());
    }
  }
  if (error) {
    return Error{"bad_config", "cannot list " + folder + ": " + error.message() + "; check its permissions"};
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace penstock
