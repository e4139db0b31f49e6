#include "engine/policy_registry.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "config/config.hpp"

namespace penstock::engine {
namespace {

constexpr std::size_t max_cached_values = 4096;

}  // namespace

std::shared_ptr<const policy::PolicySet> PolicyRegistry::policies() const {
  const std::scoped_lock lock(mutex_);
  return policies_;
}

std::shared_ptr<const policy::LimitValues> PolicyRegistry::values_of(const policy::LiveOverride& entry) {
  if (entry.limit.empty()) {
    return nullptr;
  }
  if (limit_values_.size() >= max_cached_values) {
    limit_values_.clear();
  }
  const auto [place, added] =
      limit_values_.try_emplace(entry.policy + '/' + entry.limit + '/' + entry.numbers);
  if (added) {
    Result<policy::LimitValues> limit_values =
        config::read_live_override(*policies_, entry.policy, entry.limit, entry.numbers);
    if (limit_values) {
      place->second = std::make_shared<const policy::LimitValues>(*std::move(limit_values));
    } else {
      log::warn(fmt::format("live overrides to {} have no effect: {}", quote(entry.numbers),
                            limit_values.error().message));
    }
  }
  return place->second;
}

void PolicyRegistry::replace(std::shared_ptr<const policy::PolicySet> policies) {
  const std::shared_ptr<policy::LiveTable> live = policies->live;
  {
    const std::scoped_lock lock(mutex_);
    policies_.swap(policies);
    limit_values_.clear();
  }
  for (const policy::LiveTable::Entry& old : live->all()) {
    auto entry = std::make_shared<policy::LiveOverride>(*old);
    const std::scoped_lock lock(mutex_);
    entry->limit_values = values_of(*entry);
    live->replace(old, std::move(entry));
  }
}

void PolicyRegistry::apply(const store::Change& change) {
  std::optional<policy::LiveOverride> entry = policy::LiveOverride::from_change(change);
  const std::scoped_lock lock(mutex_);
  if (!entry) {
    policies_->live->erase(change.id);
    return;
  }
  entry->limit_values = values_of(*entry);
  policies_->live->put(std::make_shared<const policy::LiveOverride>(*std::move(entry)));
}

void PolicyRegistry::drop_ended(Instant now) const {
  const std::shared_ptr<policy::LiveTable> live = policies()->live;
  for (const policy::LiveTable::Entry& entry : live->all()) {
    if (!entry->stands_at(now)) {
      live->replace(entry, nullptr);
    }
  }
}

store::Replica PolicyRegistry::replica() {
  const auto ids = [this](std::string_view after, std::size_t most) {
    std::vector<std::string> found;
    for (const policy::LiveTable::Entry& entry : policies()->live->page(after, most)) {
      found.push_back(entry->id());
    }
    return found;
  };
  return {.apply = [this](const store::Change& change) { apply(change); }, .ids = ids};
}

std::vector<store::Change> PolicyRegistry::contents() const {
  std::vector<store::Change> changes;
  for (const policy::LiveTable::Entry& entry : policies()->live->all()) {
    changes.push_back(entry->to_change());
  }
  return changes;
}

}  // namespace penstock::engine
