#include "replay/refused_subjects.hpp"

#include <boost/json/value.hpp>

namespace penstock::replay {

namespace bj = boost::json;

std::vector<RefusedSubjects::LimitCount>& RefusedSubjects::add_subject(std::string_view subject,
                                                                       Instant time) {
  if (limits_.size() >= 2 * capacity_) {
    auto all = std::exchange(limits_, {});
    for (const TopKSketch::Item& item : sketch_.top(SIZE_MAX)) {
      const std::uint64_t hash = hasher_(item.key).low;
      limits_[hash] = std::move(all[hash]);
    }
  }
  sketch_.add(subject, time);
  std::vector<LimitCount>& counts = limits_[hasher_(subject).low];
  // A subject that the sketch had forgotten starts again here too.
  if (sketch_.count(subject) == 1) {
    counts.clear();
  }
  return counts;
}

void RefusedSubjects::add(const engine::Job& job) {
  const Instant time = job.transaction().time.value_or(Instant{});
  if (const engine::LimitVerdict* const binding = job.verdict.binding;
      binding != nullptr && !binding->admits()) {
    add(*binding->request, time);
  } else {
    // No limit refused it: the store was full, and a policy fails closed.
    add_subject((binding != nullptr ? *binding->request : job.transaction().limits[0]).key.subject(), time);
  }
}

void RefusedSubjects::add(const store::LimitRequest& limit, Instant time) {
  // An inline limit's name lasts only for its check, so those are counted together.
  const LimitCount names = limit.policy == store::inline_policy ? LimitCount{store::inline_policy, "*"}
                                                                : LimitCount{limit.policy, limit.name};
  std::vector<LimitCount>& counts = add_subject(limit.key.subject(), time);
  const auto found = std::ranges::find_if(counts, [&](const LimitCount& count) {
    return count.policy == names.policy && count.limit == names.limit;
  });
  ++(found != counts.end() ? *found : counts.emplace_back(names)).refused;
}

bj::object RefusedSubjects::describe_items(std::span<const TopKSketch::Item> items, std::size_t count,
                                           bool exact) const {
  bj::array top;
  for (const TopKSketch::Item& item : items) {
    std::vector<LimitCount> counts = limits_.at(hasher_(item.key).low);
    std::ranges::stable_sort(counts, std::greater{}, &LimitCount::refused);
    bj::array limits;
    for (const auto& [policy, limit, refused] : counts) {
      limits.push_back({{"policy", policy}, {"limit", limit}, {"refused", refused}});
    }
    top.push_back({{"subject", item.key},
                   {"requests", item.count},
                   {"first", format_time(item.first)},
                   {"last", format_time(item.last)},
                   {"limits", std::move(limits)}});
  }
  return {{"count", count}, {"exact", exact}, {"top", std::move(top)}};
}

bj::object RefusedSubjects::describe(std::size_t most) const {
  return describe_items(sketch_.top(most), sketch_.size(), sketch_.is_exact());
}

bj::object RefusedSubjects::describe_net(const RefusedSubjects& opposite, std::size_t most) const {
  std::vector<TopKSketch::Item> items = sketch_.top(SIZE_MAX);
  for (TopKSketch::Item& item : items) {
    item.count -= opposite.sketch_.count(item.key);
  }
  std::erase_if(items, [](const TopKSketch::Item& item) { return item.count <= 0; });
  std::ranges::stable_sort(items, std::greater{}, &TopKSketch::Item::count);
  return describe_items(std::span(items).first(std::min(most, items.size())), items.size(),
                        sketch_.is_exact() && opposite.sketch_.is_exact());
}

}  // namespace penstock::replay
