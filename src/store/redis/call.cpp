#include "store/redis/call.hpp"

#include <algorithm>
#include <array>

#include "algorithms/settle.hpp"
#include "base/text.hpp"
#include "store/redis/link.hpp"
#include "store/redis/scripts.hpp"
#include "store/state_codec.hpp"

namespace penstock::store::redis {
namespace {

using algorithms::Algorithm;
using algorithms::Rule;

// These bounds keep every index and count within the byte that carries it.
constexpr std::size_t max_steps = 128;
constexpr std::size_t max_tasks = 1024;
constexpr std::int64_t max_repeats = 250;

constexpr Micros endless_delay = latest_instant.time_since_epoch();  // No backlog lasts this long.

// As in decide.lua.
constexpr std::int64_t status_damaged = 251;
constexpr std::int64_t status_write_refused = 252;
constexpr std::int64_t status_off_calendar = 253;
constexpr char mode_charges = 0;
constexpr char mode_peeks = 1;
constexpr char mode_follows = 2;

// The kind of key in a request, and the index in State of what comes back.
char letter_of(Algorithm algorithm) {
  return std::string_view("bwlcbshkmt")[static_cast<std::size_t>(algorithm)];
}

std::size_t state_index_of(Algorithm algorithm) {
  constexpr std::array<std::size_t, 10> indexes{0, 1, 3, 2, 0, 3, 3, 4, 4, 5};
  return indexes.at(static_cast<std::size_t>(algorithm));
}

bool same_shape(const Bill& a, const Bill& b, std::uint8_t group) {
  const auto alike = [&](const Charge& x, const Charge& y) {
    return x.group == y.group &&
           (x.group != group || (x.cost == y.cost && x.peek == y.peek && x.rule == y.rule &&
                                 x.block_steps.data() == y.block_steps.data()));
  };
  return a.dry_run == b.dry_run && a.hold_id == b.hold_id && a.max_delay == b.max_delay &&
         std::ranges::equal(a.charges, b.charges, alike);
}

// The bounds of the periods before, at and after `now`.
std::array<std::int64_t, 4> periods_around(const algorithms::Calendar& calendar, Instant now) {
  const algorithms::Period period = calendar.period_at(now);
  const Instant before = calendar.period_at(period.starts_at - Micros{1}).starts_at;
  return {std::max<std::int64_t>(unix_micros(before), 0),
          std::max<std::int64_t>(unix_micros(period.starts_at), 0), unix_micros(period.ends_at),
          unix_micros(calendar.period_at(period.ends_at).ends_at)};
}

void append_limit(std::string& out, const Bill& bill, const Charge& charge, Instant now) {
  const Rule& rule = charge.rule;
  std::array<std::int64_t, 4> extra{};
  if (rule.calendar) {
    extra = periods_around(*rule.calendar, now);
  } else if (rule.algorithm == Algorithm::leaky_bucket && bill.max_delay && *bill.max_delay < endless_delay) {
    extra[0] = bill.max_delay->count() + 1;
  } else if (keeps_holds(rule.algorithm) && bill.holding) {
    extra = {static_cast<std::int64_t>(bill.hold_id.low >> 16),
             static_cast<std::int64_t>(bill.hold_id.high >> 16)};
  } else if (rule.algorithm == Algorithm::cell) {
    const std::int64_t span_ns = cell_span_ns(rule, charge.cost);
    const std::int64_t slack_ns = cell_span_ns(rule, std::max<std::int64_t>(rule.capacity - charge.cost, 0));
    extra = {span_ns / 1000, span_ns % 1000, slack_ns / 1000, slack_ns % 1000};
  }
  out += charge.peek ? to_upper(letter_of(rule.algorithm)) : letter_of(rule.algorithm);
  append_big_endian(out, charge.cost, 5);
  append_big_endian(out, rule.capacity, 5);
  append_big_endian(out, rule.algorithm == Algorithm::block ? std::ssize(charge.block_steps) : rule.count, 5);
  append_big_endian(out, rule.window.count(), 6);
  for (const std::int64_t number : extra) {
    append_big_endian(out, number, 7);
  }
  for (const Micros step : charge.block_steps) {
    append_big_endian(out, step.count(), 6);
  }
}

Call::Outcome outcome_of(std::int64_t status) {
  switch (status) {
    case status_damaged:
      return Call::Outcome::damaged;
    case status_write_refused:
      return Call::Outcome::write_refused;
    case status_off_calendar:
      return Call::Outcome::off_calendar;
    default:
      return status <= max_repeats ? Call::Outcome::decided : Call::Outcome::garbled;
  }
}

// Gives a group's charges the states that were read, plus what the `ahead` identical checks before this
// one were charged. Returns whether they all fit, or nothing if a state is of the wrong kind.
std::optional<bool> show_states(Bill& bill, std::uint8_t group,
                                std::span<const std::optional<algorithms::State>> states, Instant now,
                                std::int64_t ahead) {
  bool all_fit = true;
  auto state = states.begin();
  for (Charge& charge : bill.charges) {
    if (charge.group != group) {
      continue;
    }
    const std::optional<algorithms::State>& stored = *state++;
    if (stored && stored->index() != state_index_of(charge.rule.algorithm)) {
      return std::nullopt;
    }
    charge.seen = stored ? advance(charge.rule, *stored, now) : fresh(charge.rule, now);
    if (ahead > 0) {
      charge.seen = add(charge.rule, charge.seen, ahead * charge.cost);
    }
    charge.counted = true;
    all_fit = all_fit && fits(charge.rule, charge.seen, bill.demand(charge));
  }
  return all_fit;
}

}  // namespace

void Call::clear() {
  tasks_.clear();
  next_task_.clear();
  keys_.clear();
  shapes_.clear();
  steps_.clear();
  step_keys_.clear();
}

std::size_t Call::find_key(std::string_view text, std::size_t hash) const {
  const auto found =
      std::ranges::find_if(keys_, [&](const Key& key) { return key.hash == hash && key.text == text; });
  return static_cast<std::size_t>(found - keys_.begin());
}

std::uint8_t Call::shape_for(const Bill& bill, std::uint8_t group) {
  for (std::size_t i = 0; i < shapes_.size(); ++i) {
    if (shapes_[i].group == group && same_shape(*shapes_[i].bill, bill, group)) {
      return static_cast<std::uint8_t>(i);
    }
  }
  const auto limits = static_cast<std::uint8_t>(std::ranges::count(bill.charges, group, &Charge::group));
  shapes_.push_back({.bill = &bill, .group = group, .limits = limits});
  return static_cast<std::uint8_t>(shapes_.size() - 1);
}

// A check may join an identical one only if no step between them touches their keys.
bool Call::join(const Bill& bill, std::span<const std::uint8_t> keys) {
  const std::size_t index = keys_[keys.front()].last_step;
  Step& step = steps_[index];
  if (!step.shareable || step.repeats == max_repeats || !same_shape(*shapes_[step.shape].bill, bill, 0) ||
      !std::ranges::equal(keys, std::span(step_keys_).subspan(step.first_key, step.limits)) ||
      std::ranges::any_of(keys, [&](std::uint8_t key) { return keys_[key].last_step != index; })) {
    return false;
  }
  ++step.repeats;
  next_task_[step.last_task] = tasks_.size() - 1;
  step.last_task = tasks_.size() - 1;
  return true;
}

bool Call::add(const Task& task) {
  const Bill& bill = *task.bill;
  if (!tasks_.empty() &&
      (task.alone || tasks_.front().alone || bill.purpose != Purpose::charge || purpose_ != Purpose::charge ||
       bill.time != time_ || tasks_.size() == max_tasks || steps_.size() >= max_steps)) {
    return false;
  }
  const std::size_t known_keys = keys_.size();
  std::array<std::uint8_t, max_charges> keys{};
  std::uint8_t last_group = 0;
  for (std::size_t i = 0; i < bill.charges.size(); ++i) {
    const Charge& charge = bill.charges[i];
    const std::string_view text = bill.key(charge);
    const std::size_t hash = std::hash<std::string_view>{}(text);
    keys[i] = static_cast<std::uint8_t>(find_key(text, hash));
    if (keys[i] == keys_.size()) {
      keys_.push_back({text, hash,
                       charge.rule.algorithm != Algorithm::sliding_log && !keeps_holds(charge.rule.algorithm),
                       0, 0});
    }
    last_group = std::max(last_group, charge.group);
  }
  if (keys_.size() > max_keys) {
    keys_.resize(known_keys);
    return false;
  }
  time_ = bill.time;
  purpose_ = bill.purpose;
  tasks_.push_back(task);
  next_task_.push_back(0);
  const bool shareable =
      last_group == 0 && !bill.dry_run && std::ranges::all_of(bill.charges, [](const Charge& charge) {
        return is_rate(charge.rule.algorithm) && !charge.peek;
      });
  if (shareable && keys_.size() == known_keys && join(bill, std::span(keys).first(bill.charges.size()))) {
    return true;
  }
  for (std::uint8_t group = 0; group <= last_group; ++group) {
    const std::uint8_t shape = shape_for(bill, group);
    steps_.push_back({shape, group, shapes_[shape].limits, 1, shareable, step_keys_.size(), tasks_.size() - 1,
                      tasks_.size() - 1});
    for (std::size_t i = 0; i < bill.charges.size(); ++i) {
      if (bill.charges[i].group == group) {
        step_keys_.push_back(keys[i]);
        keys_[keys[i]].last_step = steps_.size() - 1;
      }
    }
  }
  return true;
}

void Call::write(std::string& out, const Options& options, const Times& times) {
  const bool amending = purpose_ != Purpose::charge;
  append_array(out, 4 + keys_.size());
  append_bulk(out, "EVALSHA");
  append_bulk(out, amending ? amend_script.sha1 : decide_script.sha1);
  append_bulk(out, std::to_string(keys_.size()));
  const std::string prefix = options.prefix + ":";
  std::uint8_t numbered = 0;
  for (const bool strings : {true, false}) {
    for (Key& key : keys_) {
      if (key.is_string == strings) {
        key.number = ++numbered;
        append_bulk(out, prefix, key.text);
      }
    }
  }
  request_.clear();
  append_big_endian(request_, times.deadline ? unix_micros(*times.deadline) : 0, 7);
  append_big_endian(request_, time_ ? unix_micros(*time_) + 1 : 0, 7);
  request_ += static_cast<char>(std::ranges::count(keys_, true, &Key::is_string));
  request_ += amending ? static_cast<char>(purpose_) : static_cast<char>(shapes_.size());
  append_big_endian(request_, static_cast<std::int64_t>(options.max_log_entries), 4);
  if (amending) {
    write_amendment(time_.value_or(times.now));
  } else {
    write_steps(time_.value_or(times.now));
  }
  append_bulk(out, request_);
}

void Call::write_steps(Instant now) {
  for (const Shape& shape : shapes_) {
    const char mode = shape.group == 0 ? mode_charges : mode_follows;
    request_ += shape.bill->dry_run ? mode_peeks : mode;
    request_ += static_cast<char>(shape.limits);
    for (const Charge& charge : shape.bill->charges) {
      if (charge.group == shape.group) {
        append_limit(request_, *shape.bill, charge, now);
      }
    }
  }
  for (const Step& step : steps_) {
    request_ += static_cast<char>(step.shape + 1);
    request_ += static_cast<char>(step.repeats);
    for (const std::uint8_t key : std::span(step_keys_).subspan(step.first_key, step.limits)) {
      request_ += static_cast<char>(keys_[key].number);
    }
  }
}

// The call holds one bill, so its keys are in the order of its charges.
void Call::write_amendment(Instant now) {
  const Bill& bill = *tasks_.front().bill;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    Charge charge = bill.charges[i];
    charge.block_steps = {};  // A refund may outlive them.
    append_limit(request_, bill, charge, now);
    request_ += static_cast<char>(keys_[i].number);
    request_ += static_cast<char>(purpose_ == Purpose::settle ? keys_.at(bill.record_of(charge)).number : 0);
    append_big_endian(request_, purpose_ == Purpose::settle ? charge.true_cost : 0, 5);
    append_big_endian(request_, is_rate(charge.rule.algorithm) ? debt_ceiling(charge.rule) : bill.seal, 6);
    std::string before;
    append_state(before, charge.seen);
    request_ += static_cast<char>(before.size());
    request_ += before;
  }
}

void Call::read_step(const Step& step, Instant now, ByteReader& bytes) {
  std::size_t task = step.first_task;
  for (std::int64_t left = step.repeats; left > 0;) {
    const std::int64_t admitted = bytes.big_endian(1);
    Outcome outcome = outcome_of(admitted);
    states_.clear();
    for (std::size_t i = 0; outcome == Outcome::decided && i < step.limits; ++i) {
      if (bytes.rest().starts_with('\0')) {
        bytes.take(1);
        states_.emplace_back();
      } else if (!states_.emplace_back(read_state(bytes))) {
        bytes.take(bytes.rest().size() + 1);  // Nothing after this can be placed.
      }
    }
    outcome =
        bytes.overrun() || (outcome == Outcome::decided && admitted > left) ? Outcome::garbled : outcome;
    const bool charged = outcome == Outcome::decided && admitted > 0;
    const std::int64_t covered = charged ? admitted : left;
    for (std::int64_t ahead = 0; ahead < covered; ++ahead, task = next_task_[task]) {
      Bill* const bill = tasks_[task].bill;
      Outcome own = outcome;
      if (bill != nullptr && outcome == Outcome::decided) {
        const std::optional<bool> all_fit = show_states(*bill, step.group, states_, now, charged ? ahead : 0);
        own = !all_fit || (step.group == 0 && !bill->dry_run && *all_fit != charged) ? Outcome::garbled : own;
      }
      // A shadow group that fails is only left uncounted.
      if (step.group == 0) {
        outcomes_[task] = own;
      }
    }
    left -= covered;
  }
}

std::span<const Call::Outcome> Call::read(Instant redis_now, std::string_view steps) {
  outcomes_.assign(tasks_.size(), Outcome::decided);
  if (purpose_ != Purpose::charge) {
    const std::int64_t status = ByteReader(steps).big_endian(1);
    outcomes_.front() = outcome_of(status);
    if (Bill* const bill = tasks_.front().bill) {
      bill->amended = status == 1;
      bill->sealed = status == 2 || status == 3 ? static_cast<Sealed>(status - 1) : Sealed::no;
    }
    return outcomes_;
  }
  for (const Task& task : tasks_) {
    if (task.bill != nullptr) {
      task.bill->fail(Failure::none);
    }
  }
  ByteReader bytes(steps);
  for (const Step& step : steps_) {
    read_step(step, time_.value_or(redis_now), bytes);
  }
  return outcomes_;
}

}  // namespace penstock::store::redis
