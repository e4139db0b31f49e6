#pragma once

#include <string_view>

// The time zone database that cmake/embed_zones.cmake puts into the static program.
namespace penstock::zone_files {

// The database's release, such as "2025b".
extern const std::string_view version;

// The TZif file of the zone with this name, or nothing.
std::string_view find(std::string_view name);

}  // namespace penstock::zone_files
