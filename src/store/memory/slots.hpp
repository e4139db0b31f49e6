#pragma once

#include <span>
#include <utility>

#include "store/memory/entry.hpp"

namespace penstock::store::memory {

// A fixed number of entries, empty at first. A large array has pages of its own, so that the room which a
// table leaves behind as it grows goes back to the system.
class Slots {
 public:
  Slots() = default;
  explicit Slots(std::size_t count);
  Slots(Slots&& other) noexcept : entries_(std::exchange(other.entries_, {})) {}
  Slots& operator=(Slots&& other) noexcept {
    std::swap(entries_, other.entries_);
    return *this;
  }
  ~Slots();

  [[nodiscard]] std::span<Entry> all() const { return entries_; }
  [[nodiscard]] Entry& operator[](std::size_t index) const { return entries_[index]; }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }

 private:
  std::span<Entry> entries_;
};

}  // namespace penstock::store::memory
