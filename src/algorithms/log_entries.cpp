#include "algorithms/log_entries.hpp"

#include <algorithm>

namespace penstock::algorithms {
namespace {

using Entry = LogEntries::Entry;

// Finds the first index after `from` whose entry is not `before`, by exponential search.
template <typename Predicate>
std::size_t gallop(std::span<const Entry> entries, std::size_t from, Predicate before) {
  std::size_t step = 1;
  while (from + step < entries.size() && before(entries[from + step])) {
    from += step;
    step *= 2;
  }
  const auto range = entries.subspan(from + 1, std::min(step, entries.size() - from) - 1);
  return static_cast<std::size_t>(std::partition_point(range.begin(), range.end(), before) - range.begin()) +
         from + 1;
}

}  // namespace

std::size_t LogEntries::base_at(Instant now) const {
  return gallop(entries_, base_, [&](const Entry& entry) { return now - entry.at >= window_; }) - 1;
}

std::int64_t LogEntries::used_at(Instant now) const {
  return static_cast<std::int64_t>(entries_.back().total - entries_[base_at(now)].total);
}

LogSummary LogEntries::read(std::int64_t capacity, Instant now, std::int64_t cost) const {
  LogSummary state{.at = std::max(now, entries_.back().at)};
  const std::size_t base = base_at(state.at);
  const auto since_base = [&](const Entry& entry) {
    return static_cast<std::int64_t>(entry.total - entries_[base].total);
  };
  const auto when_gone = [&](std::int64_t amount) {
    const auto short_of = [&](const Entry& entry) { return since_base(entry) < amount; };
    return entries_[gallop(entries_, base, short_of)].at + window_;
  };
  state.used = since_base(entries_.back());
  if (state.used > 0 && capacity > 0) {
    state.rises_at = when_gone(std::max<std::int64_t>(state.used - capacity, 0) + 1);
  }
  if (cost <= capacity && state.used + cost > capacity) {
    state.fits_at = when_gone(state.used + cost - capacity);
  }
  return state;
}

void LogEntries::append(Instant at, std::int64_t cost, std::size_t max_entries) {
  base_ = base_at(at);
  const Entry entry{.at = at, .total = entries_.back().total + static_cast<std::uint64_t>(cost)};
  const std::size_t live = entries_.size() - base_ - 1;
  if (live > 0 && (entries_.back().at == at || live >= max_entries)) {
    entries_.back() = entry;
    return;
  }
  if (base_ > live) {
    entries_.erase(entries_.begin(), entries_.begin() + static_cast<std::ptrdiff_t>(base_));
    base_ = 0;
    if (entries_.capacity() > 8 * (entries_.size() + 1)) {
      entries_.shrink_to_fit();
    }
  }
  entries_.push_back(entry);
}

std::int64_t LogEntries::growth_at(Instant at, std::size_t max_entries) const {
  if (entries_.size() < entries_.capacity() || entries_.back().at >= at) {
    return 0;
  }
  const std::size_t base = base_at(at);
  const std::size_t live = entries_.size() - base - 1;
  return base > live || live >= max_entries ? 0
                                            : static_cast<std::int64_t>(entries_.capacity() * sizeof(Entry));
}

void LogEntries::give_back(Instant charged_at, std::int64_t amount, Instant now) {
  const std::size_t first =
      gallop(entries_, base_, [&](const Entry& entry) { return entry.at < charged_at; });
  if (first == entries_.size() || now - charged_at >= window_) {
    return;
  }
  const std::uint64_t taken =
      std::min(static_cast<std::uint64_t>(amount), entries_[first].total - entries_[first - 1].total);
  // Only the differences between totals matter, so the shorter side of the log is the one that changes.
  if (first - base_ < entries_.size() - first) {
    std::ranges::for_each(std::span(entries_).subspan(base_, first - base_),
                          [&](Entry& entry) { entry.total += taken; });
  } else {
    std::ranges::for_each(std::span(entries_).subspan(first), [&](Entry& entry) { entry.total -= taken; });
  }
}

void LogEntries::credit(std::int64_t amount, Instant now) {
  const std::size_t base = base_at(now);
  const std::uint64_t before = entries_[base].total;
  const std::uint64_t used = entries_.back().total - before;
  if (used > 0) {
    const std::uint64_t kept = used - std::min(used, static_cast<std::uint64_t>(amount));
    entries_.resize(gallop(entries_, base, [&](const Entry& entry) { return entry.total - before < kept; }) +
                    1);
    entries_.back().total = before + kept;
  }
}

}  // namespace penstock::algorithms
