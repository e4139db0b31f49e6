#include "engine/recent_refusals.hpp"

#include <map>
#include <tuple>
#include <utility>

#include "base/text.hpp"
#include "policy/summary.hpp"

namespace penstock::engine {
namespace {

using store::LimitRequest;

// The subjects of other limits, such as Envoy's descriptors, are not made of the policy file's attributes.
bool is_from_policy_file(const LimitRequest& limit) { return !limit.policy.starts_with('@'); }

void append_parts(std::string& out, std::string_view parts) {
  if (!parts.empty()) {
    out += parts;
    out += ',';
  }
}

// A line feed ends what each limit knew. The limit that refused comes first, since its values win.
void collect_attributes(const store::Transaction& transaction, const LimitRequest& refusing,
                        std::string& out) {
  const auto collect = [&](const LimitRequest& limit) {
    const store::Provenance& provenance = limit.provenance;
    append_parts(out, provenance.attributes);
    out += '\n';
    append_parts(out, limit.key.subject());
    append_parts(out, provenance.blocked_on);
    append_parts(out, provenance.source == store::NumbersSource::live_override
                          ? std::string_view(provenance.when)
                          : "");
    out += '\n';
  };
  out.clear();
  if (!is_from_policy_file(refusing)) {
    return;
  }
  collect(refusing);
  for (const LimitRequest& limit : transaction.limits) {
    if (&limit != &refusing && is_from_policy_file(limit)) {
      collect(limit);
    }
  }
}

// Each attribute keeps the values of the first line that has it. Only a list has several.
std::string sorted_attributes(std::string_view lines) {
  std::map<std::string_view, std::vector<std::string_view>> by_name;
  while (!lines.empty()) {
    std::map<std::string_view, std::vector<std::string_view>> of_line;
    for (std::string_view line = take_until(lines, '\n'); !line.empty();) {
      const std::string_view part = take_until(line, ',');
      std::vector<std::string_view>& parts = of_line[part.substr(0, part.find('='))];
      if (std::ranges::find(parts, part) == parts.end()) {
        parts.push_back(part);
      }
    }
    by_name.merge(of_line);
  }
  by_name.erase("global");
  std::string text;
  for (const auto& [name, parts] : by_name) {
    for (const std::string_view part : parts) {
      append_parts(text, part);
    }
  }
  return text.empty() ? "global" : text.substr(0, text.size() - 1);
}

std::string_view subject_in(std::string_view key) { return key.substr(key.rfind('\n') + 1); }

std::size_t index_of(const store::Transaction& transaction, const LimitVerdict& verdict) {
  return static_cast<std::size_t>(verdict.request - transaction.limits.begin());
}

// Returns the limit that explains the reason. The binding limit need not: it only has the longest wait.
std::optional<std::size_t> refusing_limit(const store::Transaction& transaction,
                                          const store::Outcome& outcome, const Verdict& verdict) {
  std::optional<std::size_t> found;
  Micros longest_block{};
  for (std::size_t i = 0; i < outcome.limits.size(); ++i) {
    const Micros blocked = outcome.limits[i].blocked_for(transaction.limits[i]);
    if (verdict.reason == Reason::store_unavailable &&
        outcome.limits[i].fails_closed(transaction.limits[i])) {
      return i;
    }
    if (verdict.reason == Reason::blocked && blocked > longest_block) {
      longest_block = blocked;
      found = i;
    }
  }
  return found || verdict.binding == nullptr ? found : index_of(transaction, *verdict.binding);
}

// Whether the limit is the one that would bind, if its shadow policy were enforced.
bool would_refuse(const LimitVerdict& limit, const Verdict& verdict) {
  const auto comes_before = [&](const LimitVerdict& other) {
    return other.request->shadow_group == limit.request->shadow_group &&
           (&other < &limit ? !limit.binds_harder_than(other) : other.binds_harder_than(limit));
  };
  return !limit.request->enforced() && !limit.admits() && std::ranges::none_of(verdict.limits, comes_before);
}

// One limit and subject, over all threads and both periods.
struct Total {
  bool shadow = false;
  std::int64_t count = 0;
  Instant last{};
  bool is_wanted = false;
};
using Totals = boost::unordered_flat_map<std::size_t, Total>;

// Marks the `most` highest counts and the `most` latest of the rest. Returns whether that was all of this
// kind.
bool mark_wanted(Totals& totals, bool shadow, std::size_t most) {
  std::vector<Total*> ranking;
  for (auto& [id, total] : totals) {
    if (total.shadow == shadow) {
      ranking.push_back(&total);
    }
  }
  const bool all_fit = ranking.size() <= 2 * most;
  if (!all_fit) {
    const auto rest = ranking.begin() + static_cast<std::ptrdiff_t>(most);
    std::ranges::nth_element(ranking, rest, std::greater{}, &Total::count);
    std::ranges::nth_element(rest, rest + static_cast<std::ptrdiff_t>(most), ranking.end(), std::greater{},
                             &Total::last);
    ranking.resize(2 * most);
  }
  for (Total* const total : ranking) {
    total->is_wanted = true;
  }
  return all_fit;
}

}  // namespace

void RecentRefusals::add(const store::Transaction& transaction, const store::Outcome& outcome,
                         const Verdict& verdict, Instant now) {
  const std::scoped_lock lock(mutex_);
  if (const std::optional<std::size_t> index =
          verdict.allowed() ? std::nullopt : refusing_limit(transaction, outcome, verdict)) {
    RecentRefusal& refusal = note(transaction, outcome, *index, now);
    refusal.reason = verdict.reason;
    refusal.retry_after = verdict.retry_after;
    refusal.degraded = verdict.degraded;
  }
  for (const LimitVerdict& limit : verdict.limits) {
    if (would_refuse(limit, verdict)) {
      RecentRefusal& refusal = note(transaction, outcome, index_of(transaction, limit), now);
      refusal.reason = limit.wait ? Reason::limited : Reason::cost_too_high;
      refusal.retry_after = limit.wait;
      refusal.degraded = verdict.degraded;
    }
  }
}

RecentRefusal& RecentRefusals::note(const store::Transaction& transaction, const store::Outcome& outcome,
                                    std::size_t index, Instant now) {
  const LimitRequest& limit = transaction.limits[index];
  const store::LimitResult& result = outcome.limits[index];
  const std::int64_t period_number = now.time_since_epoch() / period;
  Table& table = tables_.at((limit.enforced() ? 0 : 2) + static_cast<std::size_t>(period_number % 2));
  if (std::exchange(table.period_number, period_number) != period_number) {
    table.sketch.clear();
  }
  key_ = limit.policy;
  ((key_ += '\n') += limit.name) += '\n';
  key_ += limit.key.subject();
  const std::size_t place = table.sketch.add(key_, now).place;
  table.facts.resize(std::max(table.facts.size(), place + 1));

  auto& [refusal, rule, attribute_lines] = table.facts[place];
  rule = result.rule(limit);
  refusal.shadow = !limit.enforced();
  refusal.used = result.read ? std::optional{load(rule, result.before)} : std::nullopt;
  refusal.cost = limit.cost;
  refusal.unit = limit.unit;
  refusal.source = limit.provenance.source;
  refusal.when = limit.provenance.when;
  refusal.blocked_on = limit.provenance.blocked_on;
  collect_attributes(transaction, limit, attribute_lines);
  return refusal;
}

template <typename Visit>
bool RecentRefusals::for_each(Instant now, Visit visit) const {
  bool is_complete = true;
  const std::scoped_lock lock(mutex_);
  for (const Table& table : tables_) {
    if (table.period_number + 1 >= now.time_since_epoch() / period) {
      table.sketch.for_each([&](const TopKSketch::Item& item) { visit(item, table.facts[item.place]); });
      is_complete = is_complete && table.sketch.is_exact();
    }
  }
  return is_complete;
}

// The first pass only adds up numbers, so that the facts of few entries are copied while a thread waits.
RefusalList RecentRefusals::gather(std::span<const RecentRefusals* const> threads, Instant now,
                                   std::size_t most, const RefusalFilter& filter) {
  const auto id_of = [](const TopKSketch::Item& item, const Facts& facts) {
    return std::hash<std::string>{}(item.key) + (facts.refusal.shadow ? 1 : 0);
  };
  RefusalList list;
  Totals totals;
  for (const RecentRefusals* thread : threads) {
    list.is_complete &= thread->for_each(now, [&](const TopKSketch::Item& item, const Facts& facts) {
      if (!filter ||
          (!facts.attribute_lines.empty() && filter(facts.attribute_lines, subject_in(item.key)))) {
        Total& total = totals[id_of(item, facts)];
        total = {.shadow = facts.refusal.shadow,
                 .count = total.count + item.count,
                 .last = std::max(total.last, item.last)};
      }
    });
  }
  list.is_complete &= mark_wanted(totals, false, most);
  list.is_complete &= mark_wanted(totals, true, most);

  std::vector<std::pair<TopKSketch::Item, Facts>> copies;
  for (const RecentRefusals* thread : threads) {
    thread->for_each(now, [&](const TopKSketch::Item& item, const Facts& facts) {
      if (const auto total = totals.find(id_of(item, facts));
          total != totals.end() && total->second.is_wanted) {
        copies.emplace_back(item, facts);
      }
    });
  }
  for (auto& [item, facts] : copies) {
    RecentRefusal& refusal = list.refusals.emplace_back(std::move(facts.refusal));
    std::string_view key = item.key;
    refusal.policy = take_until(key, '\n');
    refusal.limit = take_until(key, '\n');
    refusal.subject = key;
    refusal.count = item.count;
    refusal.last = item.last;
    refusal.rate = policy::format_numbers(facts.rule);
    refusal.capacity = facts.rule.capacity;
    if (!facts.attribute_lines.empty()) {
      refusal.context = sorted_attributes(facts.attribute_lines);
    }
  }
  list.refusals = merge_refusals(std::move(list.refusals));
  return list;
}

std::vector<RecentRefusal> merge_refusals(std::vector<RecentRefusal> refusals) {
  const auto identity = [](const RecentRefusal& one) {
    return std::tie(one.shadow, one.policy, one.limit, one.subject);
  };
  std::ranges::sort(refusals, [&](const RecentRefusal& a, const RecentRefusal& b) {
    return identity(a) != identity(b) ? identity(a) < identity(b) : a.last > b.last;
  });
  std::vector<RecentRefusal> merged;
  for (RecentRefusal& refusal : refusals) {
    if (!merged.empty() && identity(merged.back()) == identity(refusal)) {
      merged.back().count += refusal.count;
    } else {
      merged.push_back(std::move(refusal));
    }
  }
  std::ranges::stable_sort(merged, std::greater{}, &RecentRefusal::count);
  return merged;
}

}  // namespace penstock::engine
