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
  policy_ = parameter(target, "policy");
  prefix_ = policy_.empty() ? "" : policy_ + '/';
  after_ = parameter(target, "after");
  json_ = R"({"overrides":[)";
  listed_ = 0;
  timer_.soon();
}

// A policy's own entries follow those for later policies, some of which may block it too.
bool OverrideList::is_wanted(const policy::LiveOverride& entry) const {
  if (policy_.empty() || entry.policy == policy_) {
    return true;
  }
  const policy::PolicySet& set = context_.policies();
  const Result<policy::PolicyId> id = set.find_policy(policy_);
  return id && entry.covers(set, set.policies[*id]);
}

void OverrideList::write_slice() {
  const Instant now = system_now();
  const std::vector<policy::LiveTable::Entry> slice = context_.policies().live->page(after_, slice_size);
  for (const policy::LiveTable::Entry& entry : slice) {
    std::string id = entry->id();
    if (!id.starts_with(prefix_) && entry->policy != policy::later_policies) {
      if (id > prefix_) {
        finish(false);
        return;
      }
      after_ = prefix_;
      break;
    }
    if (entry->stands_at(now) && is_wanted(*entry)) {
      if (listed_ == page_size) {
        finish(true);
        return;
      }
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
