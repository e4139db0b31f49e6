#include "store/memory/table.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace penstock::store::memory {
namespace {

// An eviction weighs this many entries at most, spread over the table, and removes one in
// `weighed_per_victim` of them, so that a flood pays for the weighing in instalments.
constexpr std::size_t max_weighed = 4096;
constexpr std::size_t weighed_per_victim = 128;

// No victim has used more of its limit than the least used entry plus this.
constexpr double victim_margin = 1.0 / 16;

}  // namespace

Entry* Table::find(const Hash128& key) {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &entries_[*found];
}

Entry& Table::insert(const Hash128& key) {
  Entry& entry = entries_.emplace_back(Entry{.key = key});
  index_.insert(static_cast<std::uint32_t>(entries_.size() - 1));
  return entry;
}

bool Table::erase(const Hash128& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) {
    return false;
  }
  remove(*found);
  return true;
}

void Table::note_expiry(const Entry& entry) {
  earliest_ = std::min(earliest_, entry.expires_at());
  earliest_in_pass_ = std::min(earliest_in_pass_, entry.expires_at());
}

void Table::remove(std::uint32_t position) {
  const auto last = static_cast<std::uint32_t>(entries_.size() - 1);
  index_.erase(position);
  if (position != last) {
    index_.erase(last);
    entries_[position] = std::move(entries_.back());
    index_.insert(position);
    if (position < cursor_) {
      note_expiry(entries_[position]);
    }
  }
  entries_.pop_back();
}

std::size_t Table::expire(Instant now, std::size_t budget) {
  const std::size_t before = entries_.size();
  while (earliest_ <= now) {
    if (cursor_ >= entries_.size()) {
      earliest_ = std::exchange(earliest_in_pass_, Instant::max());
      cursor_ = 0;
    } else if (budget-- == 0) {
      break;
    } else if (entries_[cursor_].expires_at() <= now) {
      remove(cursor_);
    } else {
      note_expiry(entries_[cursor_++]);
    }
  }
  if (entries_.empty() && before > 0) {
    index_.rehash(0);
  }
  return before - entries_.size();
}

std::size_t Table::evict(Instant now, std::span<const Hash128> spared) {
  struct Candidate {
    double share;
    std::uint32_t position;
  };
  const std::size_t stride = entries_.size() / (max_weighed + 1) + 1;
  std::vector<Candidate> candidates;
  candidates.reserve(entries_.size() / stride + 1);
  for (std::size_t position = evictions_++ % stride; position < entries_.size(); position += stride) {
    const Entry& entry = entries_[position];
    if (std::ranges::find(spared, entry.key) == spared.end()) {
      candidates.push_back(
          {.share = entry.used_share(now), .position = static_cast<std::uint32_t>(position)});
    }
  }
  if (candidates.empty()) {
    return 0;
  }
  const std::size_t most = std::max<std::size_t>(candidates.size() / weighed_per_victim, 1);
  std::ranges::partial_sort(candidates, candidates.begin() + static_cast<std::ptrdiff_t>(most), {},
                            &Candidate::share);
  candidates.resize(most);
  const double ceiling = candidates.front().share + victim_margin;
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.share > ceiling; });

  // From the back, since a removal moves the last entry.
  std::ranges::sort(candidates, std::greater{}, &Candidate::position);
  for (const Candidate& victim : candidates) {
    remove(victim.position);
  }
  return candidates.size();
}

}  // namespace penstock::store::memory
