#include "base/file.hpp"

#include <fmt/core.h>

#include <array>
#include <cerrno>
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

}  // namespace penstock
