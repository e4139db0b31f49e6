#pragma once

#include <algorithm>
#include <map>
#include <span>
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

  // One answer for each limit.
  std::vector<Answer> decide(const store::Bill& bill, Instant now) {
    std::vector<Answer> answers;
    std::map<int, bool> refused;
    std::vector<const store::Charge*> limits;
    bool too_high = false;
    for (const store::Charge& charge : bill.charges) {
      if (is_limit(charge.rule.algorithm)) {
        limits.push_back(&charge);
        too_high = too_high || (charge.group == 0 && charge.cost > charge.rule.capacity);
      }
    }
    std::vector<Micros> blocked;
    for (const store::Charge* charge : limits) {
      const Key key{histories_[std::string(bill.key(*charge))], charge->rule, now};
      const auto admits = [&](Micros wait) { return key.admits(wait, charge->cost, bill.max_delay); };
      Answer answer{.wait = shortest(admits), .delay = key.delay({})};
      blocked.push_back(block(bill, *charge, key, too_high));
      if (answer.wait) {
        answer.wait = std::max(charge->rule.algorithm == Algorithm::concurrency
                                   ? std::min<Micros>(*answer.wait, std::chrono::seconds{1})
                                   : *answer.wait,
                               blocked.back());
      }
      answer.fits = answer.wait == Micros{};
      refused[charge->group] = refused[charge->group] || !answer.fits;
      answers.push_back(answer);
    }
    for (std::size_t i = 0; i < limits.size(); ++i) {
      const store::Charge& charge = *limits[i];
      History& kept = histories_[std::string(bill.key(charge))];
      History history = kept;
      const Key key{history, charge.rule, now};
      if (!refused[0] && !refused[charge.group]) {
        history.push_back({key.start(), charge.cost, charge.rule.count, bill.ticket,
                           bill.holding ? now + bill.charges.back().rule.window : now, charge.group != 0});
      }
      const auto remaining = [&](Micros wait) { return wait < blocked[i] ? 0 : key.remaining(wait); };
      answers[i].remaining = remaining({});
      answers[i].reset_after =
          shortest([&](Micros wait) { return remaining(wait) > answers[i].remaining; }).value_or(Micros{});
      kept = bill.dry_run ? kept : history;
    }
    return answers;
  }

  // `held` is the bill that opened the hold. Returns whether it was still open.
  bool settle(const store::Bill& held, std::int64_t cost, Instant now) {
    bool open = false;
    for (const store::Charge& charge : held.charges) {
      History& history = histories_[std::string(held.key(charge))];
      const auto event = std::ranges::find(history, held.ticket, &Event::ticket);
      if (event == history.end() || now >= event->open_until) {
        continue;
      }
      open = true;
      event->open_until = now;
      const std::int64_t extra = charge.fixed_cost && cost > 0 ? 0 : cost - charge.cost;
      const Wide window = charge.rule.window.count();
      const Wide load = (Key{history, charge.rule, now}.load({}) + window - 1) / window;
      if (charge.rule.algorithm == Algorithm::concurrency || extra == 0) {
        continue;
      }
      if (extra > 0) {
        const Wide most = std::min<Wide>(
            algorithms::max_debt, is_bucket(charge.rule.algorithm)
                                      ? Wide{algorithms::max_drain_time.count()} * charge.rule.count / window
                                      : algorithms::max_debt);
        if (most > load) {
          history.push_back({now, static_cast<std::int64_t>(std::min<Wide>(most - load, extra)),
                             charge.rule.count, "", now});
        }
      } else if (is_bucket(charge.rule.algorithm)) {
        const Wide undrained =
            charge.rule.capacity - Wide{(now - event->at).count()} * charge.rule.count / window;
        history.push_back({now, -static_cast<std::int64_t>(std::clamp<Wide>(undrained, 0, -extra)),
                           history.back().count, "", now});
      } else {
        event->cost += extra;
      }
    }
    return open;
  }

 private:
  using Wide = algorithms::Wide;
  using Algorithm = algorithms::Algorithm;

  struct Event {
    Instant at;
    std::int64_t cost;
    std::int64_t count;
    std::string ticket;
    Instant open_until;
    bool shadow = false;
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
        if (rule.algorithm == Algorithm::concurrency) {
          sum += time < event.open_until ? weight : 0;
        } else if (is_bucket(rule.algorithm)) {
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

  struct Ban {
    Instant until;
    std::size_t offences = 0;
  };

  // How much longer the limit is blocked, counting a block that this check starts.
  Micros block(const store::Bill& bill, const store::Charge& limit, const Key& key, bool too_high) {
    const std::span<const store::Charge> rest(&limit, bill.charges.data() + bill.charges.size());
    if (rest.size() < 3 || rest[2].rule.algorithm != Algorithm::block ||
        rest[1].rule.algorithm != Algorithm::held) {
      return {};
    }
    Ban& kept = bans_[std::string(bill.key(rest[2]))];
    Ban ban = kept;
    Wide held = 0;
    for (const Event& event : key.history) {
      const Micros counts_for =
          limit.rule.window *
          (limit.rule.algorithm == Algorithm::sliding_counter || limit.rule.calendar ? 2 : 1);
      const bool counts = is_bucket(limit.rule.algorithm) || key.now - event.at < counts_for;
      held += key.now < event.open_until && counts && !event.shadow ? event.cost : 0;
    }
    if (key.now >= ban.until && !too_high &&
        key.load({}) > (limit.rule.capacity - limit.cost + held) * limit.rule.window.count()) {
      ban.offences = key.now - ban.until >= rest[2].rule.window
                         ? 1
                         : std::min(ban.offences + 1, rest[2].block_steps.size());
      ban.until = key.now + rest[2].block_steps[ban.offences - 1];
    }
    kept = bill.dry_run ? kept : ban;
    return std::max(ban.until - key.now, Micros{});
  }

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
  std::map<std::string, Ban> bans_;
};

}  // namespace penstock::test
