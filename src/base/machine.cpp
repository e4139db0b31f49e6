#include "base/machine.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.hpp"
#include "base/text.hpp"

namespace penstock {
namespace {

// Empty if there is no such file, as for a controller that is off.
std::string read_kernel_file(const std::string& path) {
  const Result<std::string> text = read_file(path, 64 << 10);
  return text ? std::string(trim(*text)) : "";
}

// Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. No quota reads "max" or "-1".
std::optional<std::size_t> quota_in(const std::string& folder, bool version_2) {
  const std::string text = version_2 ? read_kernel_file(folder + "/cpu.max")
                                     : read_kernel_file(folder + "/cpu.cfs_quota_us") + " " +
                                           read_kernel_file(folder + "/cpu.cfs_period_us");
  std::string_view rest = text;
  const std::int64_t quota = parse_digits(take_until(rest, ' ')).value_or(0);
  const std::int64_t period = parse_digits(rest).value_or(0);
  if (quota == 0 || period == 0) {
    return std::nullopt;
  }
  return static_cast<std::size_t>((quota - 1) / period + 1);
}

// No limit reads "max", or in version 1 a huge number.
std::optional<std::size_t> memory_limit_in(const std::string& folder, bool version_2) {
  return parse_digits(read_kernel_file(folder + (version_2 ? "/memory.max" : "/memory.limit_in_bytes")));
}

std::optional<std::size_t> lowest_in_cgroups(const std::string& root, const std::string& controller,
                                             decltype(quota_in)* limit_in) {
  std::optional<std::size_t> lowest;
  const std::string memberships = read_kernel_file(root + "/proc/self/cgroup");
  for (std::string_view lines = memberships; !lines.empty();) {
    // Each line is "ID:CONTROLLERS:PATH". Version 2 names no controllers.
    std::string_view line = take_until(lines, '\n');
    take_until(line, ':');
    const std::string controllers(take_until(line, ':'));
    const bool version_2 = controllers.empty();
    if (!version_2 && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    // The walk ends at the mount itself, which is where a container sees its own group.
    const std::string mount = fmt::format("{}/sys/fs/cgroup{}", root, version_2 ? "" : "/" + controller);
    for (std::string path = mount + std::string(line); path.size() >= mount.size();
         path.resize(path.rfind('/'))) {
      if (const std::optional<std::size_t> limit = limit_in(path, version_2)) {
        lowest = std::min(*limit, lowest.value_or(*limit));
      }
    }
  }
  return lowest;
}

}  // namespace

std::size_t usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? static_cast<std::size_t>(CPU_COUNT(&cores)) : 1;
}

std::optional<std::size_t> cpu_quota(const std::string& root) {
  return lowest_in_cgroups(root, "cpu", quota_in);
}

std::size_t usable_memory(const std::string& root) {
  const auto physical = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  return std::min(physical, lowest_in_cgroups(root, "memory", memory_limit_in).value_or(physical));
}

}  // namespace penstock
