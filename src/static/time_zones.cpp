// Gives Abseil the built-in time zones wherever the system lacks its own.

#include <absl/time/internal/cctz/include/cctz/zone_info_source.h>
#include <fmt/core.h>

#include "base/log.hpp"
#include "base/time_zone.hpp"
#include "static/zone_files.hpp"

namespace penstock {
namespace {

using absl::time_internal::cctz::ZoneInfoSource;

class BuiltInZone final : public ZoneInfoSource {
 public:
  explicit BuiltInZone(std::string_view file) : unread_(file) {}

  std::size_t Read(void* out, std::size_t size) override {
    const std::size_t copied = unread_.copy(static_cast<char*>(out), size);
    unread_.remove_prefix(copied);
    return copied;
  }

  int Skip(std::size_t size) override {
    if (size > unread_.size()) {
      return -1;
    }
    unread_.remove_prefix(size);
    return 0;
  }

 private:
  std::string_view unread_;
};

// The system's file comes first, since it is updated when a country changes its rules.
std::unique_ptr<ZoneInfoSource> open_zone(
    const std::string& name,
    const std::function<std::unique_ptr<ZoneInfoSource>(const std::string&)>& open_file) {
  std::unique_ptr<ZoneInfoSource> file = open_file(name);
  if (file || !is_built_in_zone(name)) {
    return file;
  }
  log::info(fmt::format("the system has no time zone {}, so the built-in rules of tzdata {} apply", name,
                        zone_files::version));
  return std::make_unique<BuiltInZone>(zone_files::find(name));
}

}  // namespace

bool is_built_in_zone(std::string_view name) { return !zone_files::find(name).empty(); }

}  // namespace penstock

absl::time_internal::cctz_extension::ZoneInfoSourceFactory
    absl::time_internal::cctz_extension::zone_info_source_factory = penstock::open_zone;
