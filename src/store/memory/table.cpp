#include "store/memory/table.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

namespace penstock::store::memory {
namespace {

// A table grows when 85% full, to be 68% full: 57 to 71 bytes an entry.
constexpr std::size_t most_percent = 85;
constexpr std::size_t usual_percent = 68;

// Sweeping leaves a table unevenly full. Where an insertion would move more entries than this, it grows
// early.
constexpr std::size_t longest_shift = 1024;

// Eviction samples this many entries for each that it may remove, and never fewer than `least_sample`.
constexpr std::size_t sampled_per_victim = 16;
constexpr std::size_t least_sample = 128;

// No victim has used more of its limit than the least used entry plus this.
constexpr double victim_margin = 1.0 / 16;

constexpr std::size_t least_mapped_bytes = 64 << 10;

std::size_t homes_for(std::size_t entries) { return entries == 0 ? 0 : entries * 100 / usual_percent + 2; }

}  // namespace

template <typename T>
T* PageAllocator<T>::allocate(std::size_t count) {
  if (count * sizeof(T) < least_mapped_bytes) {
    return std::allocator<T>().allocate(count);
  }
  void* const pages = ::mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  return pages != MAP_FAILED ? static_cast<T*>(pages) : throw std::bad_alloc();
}

template <typename T>
void PageAllocator<T>::deallocate(T* items, std::size_t count) {
  if (count * sizeof(T) < least_mapped_bytes) {
    std::allocator<T>().deallocate(items, count);
  } else {
    ::munmap(items, count * sizeof(T));
  }
}

Table::Table(Budget::Account* account) : slots_(1), account_(account) {}
Table::~Table() { std::ranges::for_each(slots_, &Entry::release); }

std::size_t Table::seek(std::uint64_t key_low) const {
  std::size_t position = home_of(key_low, homes_);
  while (!slots_[position].is_empty() && slots_[position].key().low < key_low) {
    ++position;
  }
  return position;
}

Entry* Table::find(const Hash128& key) {
  for (Entry* entry = &slots_[seek(key.low)]; !entry->is_empty() && entry->key().low == key.low; ++entry) {
    if (entry->has_key(key)) {
      return entry;
    }
  }
  return nullptr;
}

Entry& Table::insert(const Hash128& key) {
  if (const std::size_t wanted = size_ + std::max<std::size_t>(std::exchange(expected_, 0), 1);
      wanted * 100 > homes_ * most_percent) {
    rebuild(homes_for(wanted));
  }
  while (true) {
    const std::span<Entry> rest = std::span(slots_).subspan(seek(key.low));
    const auto gap = std::ranges::find_if(rest, [](const Entry& entry) { return entry.is_empty(); });
    if (std::cmp_greater(gap - rest.begin(), longest_shift) && homes_ < 2 * size_) {
      rebuild(homes_ + homes_ / 8);
    } else if (gap + 1 == rest.end()) {
      rebuild(homes_);
    } else {
      std::copy_backward(rest.begin(), gap, gap + 1);
      ++size_;
      return rest.front() = Entry(key);
    }
  }
}

void Table::rebuild(std::size_t homes) {
  const auto place_each = [&](auto place) {
    std::size_t next = 0;
    for (const Entry& entry : slots_) {
      if (!entry.is_empty()) {
        next = std::max(next, home_of(entry.key().low, homes));
        place(next++, entry);
      }
    }
    return next;
  };
  const std::size_t end = std::max(place_each([](std::size_t, const Entry&) {}), homes);
  decltype(slots_) rebuilt(end + std::min<std::size_t>(homes / 8, 64) + 2);
  place_each([&](std::size_t position, const Entry& entry) { rebuilt[position] = entry; });
  slots_ = std::move(rebuilt);
  homes_ = homes;
}

bool Table::erase(const Hash128& key) {
  const Entry* const entry = find(key);
  if (entry != nullptr) {
    remove(static_cast<std::size_t>(entry - slots_.data()));
  }
  return entry != nullptr;
}

// Uses backward-shift deletion.
void Table::remove(std::size_t position) {
  mark_shadow(slots_[position], false);
  heap_bytes_ -= slots_[position].heap_bytes();
  slots_[position].release();
  for (; !slots_[position + 1].is_empty() && home_of(slots_[position + 1].key().low, homes_) <= position;
       ++position) {
    slots_[position] = slots_[position + 1];
  }
  slots_[position] = {};
  --size_;
}

std::size_t Table::expire(Instant now, std::size_t budget) {
  const std::size_t before = size_;
  // An empty slot uses a quarter as much of the budget as an entry.
  constexpr std::size_t entry_weight = 4;
  budget *= entry_weight;
  for (std::size_t position = earliest_ <= now ? seek(cursor_) : 0; earliest_ <= now;) {
    if (position == slots_.size()) {
      earliest_ = std::exchange(earliest_in_pass_, Instant::max());
      cursor_ = position = 0;
      // Shrinking waits for the pass to end, since mid-pass the survivors lie at one end.
      if (size_ < homes_ / 4) {
        rebuild(homes_for(size_));
      }
    } else if (slots_[position].is_empty()) {
      budget -= std::min<std::size_t>(budget, 1);
      ++position;
    } else if (budget < entry_weight) {
      cursor_ = slots_[position].key().low;
      break;
    } else {
      budget -= entry_weight;
      slots_[position].expires_at() <= now ? remove(position) : note_expiry(slots_[position++]);
    }
  }
  return before - size_;
}

std::size_t Table::evict(Instant now, std::span<const Hash128> spared, std::size_t most) {
  struct Candidate {
    double share;
    std::uint64_t tie_breaker;  // Breaks ties. Going by position would empty one end of the table.
    std::size_t position;
  };
  const std::size_t evictable = pinned_ ? shadow_size_ : size_;
  const std::size_t stride =
      std::max<std::size_t>(evictable / std::max(most * sampled_per_victim, least_sample), 1);
  std::vector<Candidate> candidates;
  candidates.reserve(slots_.size() / stride + 1);
  for (std::size_t position = evictions_++ % stride; position < slots_.size(); position += stride) {
    const Entry& entry = slots_[position];
    if (!entry.is_empty() && (!pinned_ || entry.is_shadow()) &&
        std::ranges::none_of(spared, [&](const Hash128& key) { return entry.has_key(key); })) {
      candidates.push_back(
          {.share = entry.used_share(now), .tie_breaker = entry.key().high, .position = position});
    }
  }
  if (candidates.empty()) {
    return 0;
  }
  const auto order = [](const Candidate& candidate) {
    return std::pair(candidate.share, candidate.tie_breaker);
  };
  most = std::clamp<std::size_t>(candidates.size() / sampled_per_victim, 1, most);
  std::ranges::nth_element(candidates, candidates.begin() + static_cast<std::ptrdiff_t>(most - 1), {}, order);
  candidates.resize(most);
  const double ceiling = std::ranges::min(candidates, {}, order).share + victim_margin;
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.share > ceiling; });

  // From the back, since a removal moves the entries after it.
  std::ranges::sort(candidates, std::greater{}, &Candidate::position);
  for (const Candidate& victim : candidates) {
    remove(victim.position);
  }
  return candidates.size();
}

}  // namespace penstock::store::memory
