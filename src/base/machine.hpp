#pragma once

#include <cstddef>
#include <optional>
#include <string>

// What the machine, or the container, allows this process.
namespace penstock {

// How many cores the process may be scheduled on.
std::size_t usable_cores();

// The lowest CPU quota of the process's cgroup and its ancestors, rounded up to whole CPUs. Empty if none
// has a quota. It reads both versions of cgroups, from `/proc` and `/sys` below `root`.
std::optional<std::size_t> cpu_quota(const std::string& root = "");

// The lowest memory limit of the same cgroups in bytes, or the machine's memory if that is less.
std::size_t usable_memory(const std::string& root = "");

}  // namespace penstock
