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

  auto& [refusal, rule] = table.facts[place];
  rule = result.rule(limit);
  refusal.shadow = !limit.enforced();
  refusal.used = result.read ? std::optional{load(rule, result.before)} : std::nullopt;
  refusal.cost = limit.cost;
  refusal.unit = limit.unit;
  refusal.provenance = limit.provenance;
  collect_attributes(transaction, limit, refusal.provenance.attributes);
  return refusal;
}

void RecentRefusals::list(Instant now, std::size_t most, const RefusalFilter& filter,
                          std::vector<RecentRefusal>& out) const {
  std::vector<std::pair<TopKSketch::Item, Facts>> copies;
  std::unique_lock lock(mutex_);
  for (const Table& table : tables_) {
    std::vector<const TopKSketch::Item*> items;
    table.sketch.for_each([&](const TopKSketch::Item& item) {
      if (table.period_number + 1 >= now.time_since_epoch() / period &&
          (!filter || filter(table.facts[item.place].refusal.provenance.attributes, subject_in(item.key)))) {
        items.push_back(&item);
      }
    });
    if (items.size() > 2 * most) {
      const auto step = static_cast<std::ptrdiff_t>(most);
      std::ranges::nth_element(items, items.begin() + step, std::greater{}, &TopKSketch::Item::count);
      std::ranges::nth_element(items.begin() + step, items.begin() + 2 * step, items.end(), std::greater{},
                               &TopKSketch::Item::last);
      items.resize(2 * most);
    }
    for (const TopKSketch::Item* item : items) {
      copies.emplace_back(*item, table.facts[item->place]);
    }
  }
  lock.unlock();

  for (auto& [item, facts] : copies) {
    RecentRefusal& refusal = out.emplace_back(std::move(facts.refusal));
    std::string_view key = item.key;
    refusal.policy = take_until(key, '\n');
    refusal.limit = take_until(key, '\n');
    refusal.subject = key;
    refusal.count = item.count;
    refusal.last = item.last;
    refusal.rate = policy::format_numbers(facts.rule);
    refusal.capacity = facts.rule.capacity;
    std::string& attributes = refusal.provenance.attributes;
    attributes = attributes.empty() ? "" : sorted_attributes(attributes);
  }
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
