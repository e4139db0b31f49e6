#include <cstdlib>
#include <deque>
#include <random>

#include "base/text.hpp"
#include "model.hpp"
#include "policy/ticket.hpp"
#include "support.hpp"

namespace penstock::test {
namespace {

// Random limits, and random batches of checks against them. In a story with holds, limits may also block or
// count slots, and time never steps back.
class Story {
 public:
  Story(std::uint64_t seed, bool holds)
      : holds_(holds), random_(seed), subject_("story" + std::to_string(seed)) {
    for (std::int64_t left = between(1, 4); left > 0; --left) {
      Rule rule{.algorithm = static_cast<Algorithm>(between(0, holds ? 5 : 4))};
      rule.window =
          1ms * one_of({1, 7, 1000, 60'000, 86'400'000, between(1, 31'622'400'000), 31'622'400'000});
      if (rule.algorithm == Algorithm::fixed_window && chance(3)) {
        rule = rule_of(chance(2) ? "1/day" : "1/month", rule.algorithm);
        rule.calendar.emplace(
            rule.window == 24h ? algorithms::Calendar::Unit::day : algorithms::Calendar::Unit::month,
            TimeZone::find("America/Santiago").value());
      }
      plans_.push_back({with_numbers(rule), with_numbers(rule)});
      policy::Policy& policy = policies_.emplace_back(policy::Policy{.name = "p" + std::to_string(left)});
      policy::Limit& limit = policy.limits.emplace_back(policy::Limit{
          .name = "l", .forget_after = 2 * rule.window, .held_suffix = "}:held", .block_suffix = "}:block"});
      if (rule.algorithm == Algorithm::concurrency || (holds && chance(5))) {
        limit.fixed_cost = 1;
      }
      if (holds && is_rate(rule.algorithm) && chance(2)) {
        limit.block_steps = {rule.window / 4, rule.window / 2, rule.window};
      }
    }
    now_ += Micros{chance(4) ? between(0, 3'000'000'000'000'000) : between(0, 999'999)};
  }

  // Checks that arrive at one time. Many are alike, so that they coalesce.
  std::vector<store::Bill> next_batch(Micros last_wait) {
    const Rule& rule = plans_[index(plans_.size())][0];
    const std::int64_t window = rule.window.count();
    const std::int64_t wait = std::min(last_wait.count(), 2 * window);
    const Instant before = now_;
    now_ += Micros{one_of({0, 1, wait, wait - 1, window, window / rule.count, between(0, window),
                           between(0, window / 20), -between(0, window / 20)})};
    now_ = holds_ ? std::max(now_, before) : now_;
    std::vector<store::Bill> bills;
    for (std::int64_t left = one_of({1, 1, 3, 12}); left > 0; --left) {
      bills.push_back(!bills.empty() && !holds_ && chance(2) ? bills[index(bills.size())] : next_bill());
    }
    return bills;
  }

  // One of the holds so far, perhaps settled already, and its true cost.
  std::pair<const store::Bill&, std::int64_t> next_settle(const std::vector<store::Bill>& held) {
    const store::Bill& bill = held[held.size() - 1 - index(std::min<std::size_t>(held.size(), 4))];
    const std::int64_t cost = bill.charges.empty() ? 1 : bill.charges.front().cost;
    return {bill,
            std::min(one_of({0, 0, cost, between(0, cost), between(cost, 3 * cost)}), algorithms::max_count)};
  }

  [[nodiscard]] Instant now() const { return now_; }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }
  std::size_t index(std::size_t size) { return random_() % size; }
  bool chance(std::size_t one_in) { return index(one_in) == 0; }
  std::int64_t one_of(std::initializer_list<std::int64_t> choices) {
    return std::data(choices)[index(choices.size())];
  }

  Rule with_numbers(Rule rule) {
    rule.count = one_of({between(1, 12), between(1, 12), between(1, 1000), between(1, algorithms::max_count),
                         algorithms::max_count});
    rule.capacity = is_bucket(rule.algorithm) && chance(2)
                        ? between(1, std::min(20 * rule.count, algorithms::max_count))
                        : rule.count;
    rule.capacity = rule.algorithm == Algorithm::concurrency ? between(1, 4) : rule.capacity;
    return rule;
  }

  store::Bill next_bill() {
    store::Bill bill;
    const std::size_t plan = chance(4) ? 1 : 0;
    const Rule& sample = plans_[index(plans_.size())][plan];
    const std::int64_t cost =
        std::min(one_of({1, 1, between(1, sample.capacity / 4 + 1), between(1, sample.capacity + 1)}),
                 algorithms::max_count);
    std::uint8_t group = 0;
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      if (!chance(4)) {
        group = static_cast<std::uint8_t>(group + (chance(8) ? 1 : 0));
        policy::Policy& policy = policies_[i];
        policy.shadow = group > 0;
        const std::size_t first = bill.charges.size();
        add_limit(bill, policy, policy.limits[0],
                  {.rule = plans_[i][plan], .key_suffix = policy::key_suffix("l", plans_[i][plan])},
                  subject_ + (chance(6) ? "x" : ""), cost);
        bill.charges[first].group = group;
      }
    }
    const Micros hold{between(1000, sample.window.count())};
    if (holds_ && (chance(2) || policy::set_hold(bill, std::nullopt))) {
      EXPECT_FALSE(policy::set_hold(bill, hold));
    }
    bill.dry_run = chance(10);
    if (chance(3)) {
      bill.max_delay =
          Micros{one_of({0, between(0, sample.window.count()), sample.window.count() / sample.count})};
    }
    bill.time = now_;
    return bill;
  }

  bool holds_;
  std::deque<policy::Policy> policies_;
  std::mt19937_64 random_;
  std::string subject_;
  std::vector<std::array<Rule, 2>> plans_;
  Instant now_ = new_year;
};

std::int64_t count_of(std::optional<Micros> span) { return span.value_or(-1us).count(); }

void expect_as_modelled(const engine::Verdict& verdict, const std::vector<Model::Answer>& answers) {
  ASSERT_FALSE(verdict.degraded);
  ASSERT_EQ(verdict.lines.size(), answers.size());
  Micros wait{};
  Micros delay{};
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const engine::Verdict::Line& line = verdict.lines[i];
    const Model::Answer& answer = answers[i];
    ASSERT_EQ(std::tuple(line.admits(), line.standing.remaining, line.standing.reset_after.count(),
                         count_of(line.wait)),
              std::tuple(answer.fits, answer.remaining, answer.reset_after.count(), count_of(answer.wait)))
        << to_string(line.charge->rule.algorithm);
    if (line.charge->group == 0) {
      wait = std::max(wait, answer.wait.value_or(Micros::max()));
      delay = std::max(delay, answer.delay);
    }
  }
  ASSERT_EQ(verdict.allowed(), wait == 0us);
  ASSERT_EQ(verdict.retry_after.value_or(Micros::max()).count(), wait.count());
  ASSERT_EQ(verdict.delay.count(), wait == 0us ? delay.count() : 0);
}

std::uint64_t setting(const char* name, std::int64_t usual) {
  const char* const text = std::getenv(name);
  return static_cast<std::uint64_t>(parse_digits(text != nullptr ? text : "").value_or(usual));
}

using Property = OnBothStores;
INSTANTIATE_TEST_SUITE_P(Stores, Property, OnBothStores::kinds(), OnBothStores::name);

// PENSTOCK_SEED and PENSTOCK_STORIES choose other stories.
TEST_P(Property, AnswersEqualTheModels) {
  Rig rig(GetParam());
  const std::uint64_t first = setting("PENSTOCK_SEED", 1);
  std::array<int, 2> verdicts{};
  for (std::uint64_t seed = first; seed < first + setting("PENSTOCK_STORIES", 300); ++seed) {
    Story story(seed, seed % 2 == 0);
    std::vector<store::Bill> held;
    Model model;
    Micros last_wait{};
    for (int batch = 0; batch < 25; ++batch) {
      SCOPED_TRACE("seed " + std::to_string(seed) + ", batch " + std::to_string(batch));
      std::deque<engine::Job> jobs;
      std::vector<engine::Job*> submitted;
      for (const store::Bill& bill : story.next_batch(last_wait)) {
        submitted.push_back(&jobs.emplace_back(engine::Job{.bill = bill}));
      }
      rig.decide(submitted);
      for (const engine::Job& job : jobs) {
        ASSERT_NO_FATAL_FAILURE(expect_as_modelled(job.verdict, model.decide(job.bill, story.now())));
        last_wait = job.verdict.retry_after.value_or(0us);
        ++verdicts.at(job.verdict.allowed() ? 1 : 0);
        if (!job.ticket().empty()) {
          held.push_back(job.bill);
        }
      }
      if (!held.empty()) {
        const auto [bill, cost] = story.next_settle(held);
        engine::Job job;
        ASSERT_FALSE(policy::read_ticket(bill.ticket, cost, job.bill));
        job.bill.time = story.now();
        rig.decide({&job});
        ASSERT_EQ(job.bill.failure, store::Failure::none);
        ASSERT_EQ(job.bill.amended, model.settle(bill, cost, story.now()));
      }
    }
  }
  // Stories that nearly always pass, or nearly always fail, would prove little.
  EXPECT_GT(5 * std::min(verdicts[0], verdicts[1]), verdicts[0] + verdicts[1]);
}

// A greedy client, at every phase of a short window.
TEST(Peak, IsWhatAGreedyClientGetsInOneWindow) {
  for (const Algorithm algorithm : {Algorithm::token_bucket, Algorithm::fixed_window, Algorithm::sliding_log,
                                    Algorithm::sliding_counter, Algorithm::leaky_bucket}) {
    for (const std::int64_t count : {1, 3, 7, 12}) {
      const Rule rule{.algorithm = algorithm, .count = count, .window = 10us, .capacity = count};
      std::int64_t most = 0;
      for (Micros start{}; start < rule.window; ++start) {
        store::memory::MemoryStore store({});
        store::Bill bill;
        add_charge(bill, "p", "s", rule);
        std::int64_t admitted = 0;
        for (Micros time = start; time < start + rule.window; time += bill.charges[0].taken ? 0us : 1us) {
          bill.time = new_year + time;
          store.apply(bill);
          admitted += bill.charges[0].taken ? 1 : 0;
        }
        most = std::max(most, admitted);
      }
      EXPECT_EQ(peak_per_window(rule), most) << to_string(algorithm) << ' ' << count;
    }
  }
}

}  // namespace
}  // namespace penstock::test
