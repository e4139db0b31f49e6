#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "store/bill.hpp"

namespace penstock::test {

// The definitions, as plainly as they can be written: every charge is kept, every load is worked out
// from the beginning, and every wait is found by search.
class Model {
 public:
  struct Answer {
    bool fits = false;
    std::int64_t remaining = 0;
    Micros reset_after{};
    std::optional<Micros> wait{};
    Micros delay{};
  };

  // One answer for each charge.
  std::vector<Answer> decide(const store::Bill& bill, Instant now) {
    std::vector<Answer> answers;
    std::map<int, bool> refused;
    for (const store::Charge& charge : bill.charges) {
      const Key key{histories_[std::string(bill.key(charge))], charge.rule, now};
      const auto admits = [&](Micros wait) { return key.admits(wait, charge.cost, bill.max_delay); };
      answers.push_back({.fits = admits({}), .wait = shortest(admits), .delay = key.delay({})});
      refused[charge.group] = refused[charge.group] || !answers.back().fits;
    }
    auto answer = answers.begin();
    for (const store::Charge& charge : bill.charges) {
      History& kept = histories_[std::string(bill.key(charge))];
      History history = kept;
      const Key key{history, charge.rule, now};
      if (!refused[0] && !refused[charge.group]) {
        history.push_back({key.start(), charge.cost, charge.rule.count});
      }
      answer->remaining = key.remaining({});
      answer->reset_after =
          shortest([&](Micros wait) { return key.remaining(wait) > answer->remaining; }).value_or(Micros{});
      kept = bill.dry_run ? kept : history;
      ++answer;
    }
    return answers;
  }

 private:
  using Wide = algorithms::Wide;
  using Algorithm = algorithms::Algorithm;

  struct Event {
    Instant at;
    std::int64_t cost;
    std::int64_t count;
  };
  using History = std::vector<Event>;

  struct Key {
    const History& history;
    const algorithms::Rule& rule;
    Instant now;

    [[nodiscard]] Instant start() const { return history.empty() ? now : std::max(now, history.back().at); }

    // The load times the window, which makes it whole.
    [[nodiscard]] Wide load(Micros wait) const {
      const Instant time = start() + wait;
      const Micros window = rule.window;
      const Instant period =
          rule.calendar ? rule.calendar->period_at(time).starts_at : time - time.time_since_epoch() % window;
      Wide sum = 0;
      for (std::size_t i = 0; i < history.size(); ++i) {
        const Event& event = history[i];
        const Wide weight = Wide{event.cost} * window.count();
        if (is_bucket(rule.algorithm)) {
          const Instant until = i + 1 < history.size() ? history[i + 1].at : time;
          sum = std::max<Wide>(sum + weight - Wide{(until - event.at).count()} * event.count, 0);
        } else if (rule.algorithm == Algorithm::sliding_log ? time - event.at < window : event.at >= period) {
          sum += weight;
        } else if (rule.algorithm == Algorithm::sliding_counter && event.at >= period - window) {
          sum += Wide{event.cost} * (window - (time - period)).count();
        }
      }
      return sum;
    }

    [[nodiscard]] Micros delay(Micros wait) const {
      const Wide backlog = rule.algorithm == Algorithm::leaky_bucket ? load(wait) : 0;
      return Micros{backlog == 0 ? 0 : static_cast<std::int64_t>((backlog - 1) / history.back().count + 1)};
    }

    [[nodiscard]] bool admits(Micros wait, std::int64_t cost, std::optional<Micros> max_delay) const {
      return load(wait) <= Wide{rule.capacity - cost} * rule.window.count() &&
             delay(wait) <= max_delay.value_or(Micros::max());
    }

    [[nodiscard]] std::int64_t remaining(Micros wait) const {
      const Wide room = Wide{rule.capacity} * rule.window.count() - load(wait);
      return static_cast<std::int64_t>(std::max<Wide>(room, 0) / rule.window.count());
    }
  };

  template <typename Test>
  static std::optional<Micros> shortest(Test passes) {
    Micros low{-1};
    Micros high = 2 * algorithms::max_drain_time;
    if (!passes(high)) {
      return std::nullopt;
    }
    while (high - low > Micros{1}) {
      const Micros middle = low == Micros{-1} ? Micros{} : low + (high - low) / 2;
      (passes(middle) ? high : low) = middle;
    }
    return high;
  }

  std::map<std::string, History> histories_;
};

}  // namespace penstock::test
