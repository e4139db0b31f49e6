#include "policy/live.hpp"

#include <mutex>

#include "base/text.hpp"
#include "policy/policy.hpp"

namespace penstock::policy {
namespace {

std::vector<std::string> names_in(std::string_view subject) {
  std::vector<std::string> names;
  while (subject.find('=') != std::string_view::npos) {
    std::string_view part = take_until(subject, ',');
    names.emplace_back(take_until(part, '='));
  }
  return names;
}

}  // namespace

store::Change LiveOverride::to_change() const {
  return {.id = id(),
          .value = std::to_string(unix_micros(until.value_or(Instant{}))) + '\n' + numbers + '\n' + note,
          .until = until};
}

std::optional<LiveOverride> LiveOverride::from_change(const store::Change& change) {
  std::string_view id = change.id;
  std::string_view value = change.value;
  const std::int64_t until = parse_digits(take_until(value, '\n')).value_or(-1);
  LiveOverride entry{.policy = std::string(take_until(id, '/'))};
  entry.limit = take_until(id, '/');
  entry.subject = id;
  entry.numbers = take_until(value, '\n');
  entry.note = value;
  if (until > 0) {
    entry.until = from_unix_micros(until);
  }
  const bool valid = until >= 0 && !entry.subject.empty() && (!entry.limit.empty() || entry.until);
  return valid ? std::optional{std::move(entry)} : std::nullopt;
}

bool append_live_subject(std::string& out, const PolicySet& set, std::span<const std::string> names,
                         const AttributeValues& attribute_values) {
  for (const std::string& name : names) {
    const auto id = set.attribute_ids.find(name);
    if (id == set.attribute_ids.end() || !attribute_values.has(id->second)) {
      return false;
    }
    set.append_subject_part(out, id->second, attribute_values);
    out += ',';
  }
  if (names.empty()) {
    out += "global,";
  }
  out.pop_back();
  return true;
}

void LiveTable::set(const std::string& id, Entry entry) {
  const auto place = entries_.find(id);
  const bool was_there = place != entries_.end();
  if (was_there != (entry != nullptr)) {
    const LiveOverride& changed = was_there ? *place->second : *entry;
    std::vector<Names>& sets = names_[changed.policy + '/' + changed.limit + '/'];
    const std::vector<std::string> names = names_in(changed.subject);
    auto found = std::ranges::find(sets, names, &Names::names);
    if (found == sets.end()) {
      const auto later = [&](const Names& other) {
        return other.names.size() != names.size() ? other.names.size() < names.size() : other.names > names;
      };
      found = sets.insert(std::ranges::find_if(sets, later), {.names = names});
    }
    found->entries = was_there ? found->entries - 1 : found->entries + 1;
    if (found->entries == 0) {
      sets.erase(found);
    }
  }
  if (entry) {
    entries_[id] = std::move(entry);
  } else {
    entries_.erase(id);
  }
  size_.store(entries_.size(), std::memory_order_relaxed);
}

void LiveTable::put(Entry entry) {
  const std::string id = entry->id();
  const std::scoped_lock lock(mutex_);
  set(id, std::move(entry));
}

void LiveTable::erase(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  set(id, nullptr);
}

void LiveTable::replace(const Entry& old, Entry entry) {
  const std::string id = old->id();
  const std::scoped_lock lock(mutex_);
  if (const auto place = entries_.find(id); place != entries_.end() && place->second == old) {
    set(id, std::move(entry));
  }
}

LiveTable::Entry LiveTable::get(std::string_view id) const {
  const std::shared_lock lock(mutex_);
  const auto place = entries_.find(id);
  return place != entries_.end() ? place->second : nullptr;
}

std::vector<LiveTable::Entry> LiveTable::all() const {
  const std::shared_lock lock(mutex_);
  std::vector<Entry> found;
  found.reserve(entries_.size());
  for (const auto& [id, entry] : entries_) {
    found.push_back(entry);
  }
  return found;
}

LiveTable::Entry LiveTable::find(const PolicySet& set, std::string_view policy, std::string_view limit,
                                 const AttributeValues& attribute_values, Instant now, std::string& id,
                                 std::span<const AttributeId> per) const {
  id = policy;
  id += '/';
  id += limit;
  id += '/';
  const std::size_t start = id.size();
  const std::shared_lock lock(mutex_);
  const auto sets = names_.find(id);
  Entry best;
  std::ptrdiff_t best_overlap = -1;
  for (const Names& names : sets != names_.end() ? std::span(sets->second) : std::span<const Names>()) {
    id.resize(start);
    const auto place =
        append_live_subject(id, set, names.names, attribute_values) ? entries_.find(id) : entries_.end();
    if (place == entries_.end() || !place->second->stands_at(now)) {
      continue;
    }
    const std::ptrdiff_t overlap = std::ranges::count_if(per, [&](AttributeId part) {
      return std::ranges::find(names.names, set.attributes[part].name) != names.names.end();
    });
    // Every block that matches stands, so the one that ends last counts.
    if (limit.empty() ? !best || best->until < place->second->until
                      : place->second->limit_values && overlap > best_overlap) {
      best = place->second;
      best_overlap = overlap;
    }
  }
  return best;
}

}  // namespace penstock::policy
