#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/crypto.hpp"
#include "base/time.hpp"

namespace penstock {

// Counts the keys that come most often, in bounded memory. When it is full it forgets the lesser half, so
// a count is exact until then, and afterwards misses at most `missed`. Not thread-safe.
class TopKSketch {
 public:
  struct Item {
    std::string key;
    std::int64_t count = 0;
    std::int64_t missed = 0;
    Instant first{};
    Instant last{};
    std::size_t place = 0;  // It is below the capacity, and this key's alone for as long as the key is kept.
  };

  explicit TopKSketch(std::size_t capacity) : capacity_(capacity) {}

  // The item is valid until the next call.
  const Item& add(std::string_view key, Instant at);
  void clear();

  // The highest counts first.
  [[nodiscard]] std::vector<Item> top(std::size_t most) const;

  // Visits the items in no order.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::size_t i = 0; i < size_; ++i) {
      visit(items_[i].second);
    }
  }

  [[nodiscard]] std::int64_t count(std::string_view key) const;
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool is_exact() const { return floor_ == 0; }

 private:
  void thin();

  std::size_t capacity_;
  KeyedHasher hasher_;
  // Items past `size_` keep their string buffers, so that new keys allocate nothing.
  std::vector<std::pair<std::uint64_t, Item>> items_;
  std::size_t size_ = 0;
  boost::unordered_flat_map<std::uint64_t, std::size_t> places_;
  std::int64_t floor_ = 0;  // No key that is absent has come more often.
};

}  // namespace penstock
