#include "frontends/admin/override_list.hpp"

#include <boost/json/serialize.hpp>

#include "frontends/admin/request.hpp"
#include "identity/parameters.hpp"

namespace penstock::server::admin {
namespace {

constexpr std::size_t page_size = 1000;
constexpr std::size_t slice_size = 64;

std::string parameter(std::string_view target, std::string_view name) {
  const identity::Values values = identity::in_query(target, name);
  return values.all.empty() ? std::string() : values.all.back();
}

}  // namespace

void OverrideList::start(std::string_view target) {
  const std::string policy = parameter(target, "policy");
  prefix_ = policy.empty() ? "" : policy + '/';
  after_ = std::max(parameter(target, "after"), prefix_);
  json_ = R"({"overrides":[)";
  listed_ = 0;
  timer_.soon();
}

void OverrideList::write_slice() {
  const Instant now = system_now();
  const std::vector<policy::LiveTable::Entry> slice = context_.policies().live->page(after_, slice_size);
  for (const policy::LiveTable::Entry& entry : slice) {
    std::string id = entry->id();
    if (!id.starts_with(prefix_) || (entry->stands_at(now) && listed_ == page_size)) {
      finish(id.starts_with(prefix_));
      return;
    }
    if (entry->stands_at(now)) {
      json_ += listed_++ > 0 ? "," : "";
      json_ += serialize(to_json(*entry, context_.policies()));
    }
    after_ = std::move(id);
  }
  if (slice.empty()) {
    finish(false);
  } else {
    timer_.soon();
  }
}

void OverrideList::finish(bool has_more) {
  const std::string next = has_more ? serialize(boost::json::value(after_)) : "null";
  on_done_(std::exchange(json_, {}) + R"(],"next":)" + next + "}");
}

}  // namespace penstock::server::admin
