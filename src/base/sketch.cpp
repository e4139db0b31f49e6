#include "base/sketch.hpp"

#include <algorithm>
#include <span>

namespace penstock {

const TopKSketch::Item& TopKSketch::add(std::string_view key, Instant at) {
  const std::uint64_t hash = hasher_(key).low;
  if (const auto found = places_.find(hash); found != places_.end()) {
    Item& item = items_[found->second].second;
    ++item.count;
    item.first = std::min(item.first, at);
    item.last = std::max(item.last, at);
    return item;
  }
  if (size_ == capacity_) {
    thin();
  }
  if (size_ == items_.size()) {
    items_.emplace_back().second.place = size_;
  }
  places_[hash] = size_;
  auto& [kept_hash, item] = items_[size_++];
  kept_hash = hash;
  item.key = key;
  item.count = 1;
  item.missed = floor_;
  item.first = item.last = at;
  return item;
}

std::int64_t TopKSketch::count(std::string_view key) const {
  const auto found = places_.find(hasher_(key).low);
  return found == places_.end() ? 0 : items_[found->second].second.count;
}

void TopKSketch::thin() {
  const auto most = [](const auto& entry) { return entry.second.count + entry.second.missed; };
  size_ /= 2;
  const auto middle = items_.begin() + static_cast<std::ptrdiff_t>(size_);
  std::ranges::nth_element(items_, middle, std::greater{}, most);
  floor_ = std::max(floor_, most(*middle));
  places_.clear();
  for (std::size_t i = 0; i < size_; ++i) {
    places_[items_[i].first] = i;
  }
}

void TopKSketch::clear() {
  size_ = 0;
  floor_ = 0;
  places_.clear();
}

std::vector<TopKSketch::Item> TopKSketch::top(std::size_t most) const {
  std::vector<const Item*> order;
  for (const auto& [hash, item] : std::span(items_).first(size_)) {
    order.push_back(&item);
  }
  const auto end = order.begin() + static_cast<std::ptrdiff_t>(std::min(most, size_));
  std::ranges::partial_sort(order, end, [](const Item* a, const Item* b) {
    return a->count != b->count ? a->count > b->count : a->key < b->key;
  });
  std::vector<Item> items;
  std::transform(order.begin(), end, std::back_inserter(items), [](const Item* item) { return *item; });
  return items;
}

}  // namespace penstock
