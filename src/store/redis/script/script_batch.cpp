// The part of a batch that gathers tasks and writes the request. script_reply.cpp reads the reply.

#include "store/redis/script/script_batch.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "net/resp/codec.hpp"
#include "store/redis/script/scripts.hpp"

namespace penstock::store::redis {
namespace {

using algorithms::Rule;

// These bounds keep every index and count within the byte that carries it.
constexpr std::size_t max_steps = 128;
constexpr std::size_t max_tasks = 1024;

// These numbers are the same in decide.lua.
enum class Mode : std::uint8_t { charges, peeks, follows, forces };

// update.lua knows each operation by its index in this variant.
static_assert(
    std::is_same_v<Operation, std::variant<Charge, Settle, Refund, Credit, Reset, ResumeRefunds, Renew>>);

Mode mode_of(const Charge& charge, std::uint8_t group) {
  if (charge.dry_run || charge.force) {
    return charge.dry_run ? Mode::peeks : Mode::forces;
  }
  return group == 0 ? Mode::charges : Mode::follows;
}

bool is_string(const LimitRequest& limit, KeyKind kind) {
  return kind == KeyKind::counter ? of(limit.rule).storage == algorithms::Storage::value
                                  : kind != KeyKind::open_holds;
}

// Whether decide_plain.lua can decide the transaction.
bool is_plain(const Transaction& transaction, std::size_t key_count) {
  return transaction.is<Charge>() && mode_of(transaction.charge(), 0) == Mode::charges &&
         key_count <= max_plain_keys &&
         std::ranges::all_of(transaction.limits,
                             [](const LimitRequest& limit) { return limit.enforced() && !limit.block; });
}

bool same_shape(const Transaction& a, const Transaction& b, std::uint8_t group) {
  const auto steps = [](const LimitRequest& limit) {
    return limit.block ? limit.block->steps.data() : nullptr;
  };
  const auto alike = [&](const LimitRequest& x, const LimitRequest& y) {
    return x.shadow_group == y.shadow_group &&
           (x.shadow_group != group || (x.cost == y.cost && x.peek == y.peek && x.rule == y.rule &&
                                        x.only_key == y.only_key && steps(x) == steps(y)));
  };
  return !a.hold && !b.hold && a.charge().dry_run == b.charge().dry_run &&
         a.charge().force == b.charge().force && a.charge().max_delay == b.charge().max_delay &&
         std::ranges::equal(a.limits, b.limits, alike);
}

// Appends a whole number below 2^53 as a little-endian double.
void append_double(std::string& out, std::int64_t number) {
  const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(number));
  for (int shift = 0; shift < 64; shift += 8) {
    out += static_cast<char>(bits >> shift);
  }
}

// Appends what request.lua calls LIMIT_FORMAT.
void append_numbers(std::string& out, std::string_view module, bool peek, std::int64_t cost,
                    const Rule& rule) {
  append_sized(out, module, 1);
  out += static_cast<char>(peek);
  for (const std::int64_t number : {cost, rule.capacity, rule.count, rule.window.count()}) {
    append_double(out, number);
  }
}

// Appends one key's module, numbers and own arguments. `counter` is the place of the limit's counter among
// the keys of its shape, from 1, or 0 if that is not there.
void append_key(std::string& out, const Transaction& transaction, const LimitRequest& limit, KeyKind kind,
                std::size_t counter, Instant now) {
  const std::optional<Hold>& hold = transaction.hold;
  const std::string_view hold_id = hold ? hold->id.bytes() : "";
  if (kind == KeyKind::counter) {
    append_numbers(out, of(limit.rule).name, limit.peek, limit.cost, limit.rule);
    const algorithms::Demand demand =
        transaction.is<Charge>() ? transaction.demand(limit) : algorithms::Demand{limit.cost};
    of(limit.rule)
        .append_script_arguments(out, limit.rule, {.demand = demand, .now = now, .hold_id = hold_id});
  } else if (kind == KeyKind::open_holds) {
    append_numbers(
        out, "open_holds", limit.peek, limit.cost,
        {.window = hold ? hold->counts_for(limit.rule) : Micros{}, .capacity = algorithms::max_count});
    out += static_cast<char>(counter);
    append_sized(out, hold_id, 1);
  } else if (kind == KeyKind::block && limit.block) {
    append_numbers(
        out, "block", false, 1,
        {.count = std::ssize(limit.block->steps), .window = limit.block->forget_after, .capacity = 1});
    out += static_cast<char>(counter);
    for (const Micros step : limit.block->steps) {
      append_big_endian(out, step.count(), 6);
    }
  } else if (kind == KeyKind::last_reset) {
    append_numbers(out, "last_reset", false, 1, {.window = reset_lifetime(limit.rule), .capacity = 1});
    out += static_cast<char>(counter);
  } else if (hold) {
    append_numbers(out, "hold_record", false, 1, {.window = hold->length, .capacity = 1});
  }
}

// For a renewal, update.lua takes 1 in place of the true cost to mean that a slot is taken without a record.
std::int64_t true_cost_of(const Transaction& transaction, const LimitRequest& limit, KeyKind kind) {
  if (const auto* const renew = std::get_if<Renew>(&transaction.operation)) {
    return renew->retakes_slots && limit.enforced() && kind == KeyKind::counter ? 1 : 0;
  }
  return transaction.is<Settle>() ? limit.true_cost : 0;
}

// The number that update.lua calls a key's ceiling. Its meaning depends on the kind of key.
std::int64_t ceiling_of(const Transaction& transaction, const LimitRequest& limit, KeyKind kind) {
  if (kind == KeyKind::hold_record) {
    return transaction.is<Settle>() ? std::get<Settle>(transaction.operation).commit_token : 0;
  }
  if (kind == KeyKind::open_holds) {
    constexpr std::int64_t six_bytes = (std::int64_t{1} << 48) - 1;
    return std::min(of(limit.rule).charge_lifetime(limit.rule).count(), six_bytes);
  }
  return of(limit.rule).debt_ceiling(limit.rule);
}

}  // namespace

void Task::fail(StoreFailure why) {
  if (!completion) {
    return;
  }
  const Transaction& transaction = completion.transaction();
  Outcome& outcome = completion.outcome();
  outcome.fail(why);
  outcome.in_doubt = awaits_reply && !(transaction.is<Charge>() && transaction.charge().dry_run);
  for (LimitResult& result : outcome.limits) {
    result.unanswered = outcome.in_doubt;
  }
  if (damaged) {
    outcome.limits[*damaged].damaged = true;
  }
  completion.complete();
}

void ScriptBatch::clear() {
  tasks_.clear();
  next_task_.clear();
  keys_.clear();
  shapes_.clear();
  steps_.clear();
  step_keys_.clear();
}

// Adds the key if it is new.
std::uint8_t ScriptBatch::index_of(const KeyText& text, bool is_string) {
  const std::size_t hash = std::hash<std::string_view>{}(text.head);
  const auto index =
      std::ranges::find_if(keys_, [&](const BatchKey& key) { return key.hash == hash && key.text == text; }) -
      keys_.begin();
  if (index == std::ssize(keys_)) {
    keys_.push_back({.text = text, .hash = hash, .is_string = is_string});
  }
  return static_cast<std::uint8_t>(index);
}

std::uint8_t ScriptBatch::shape_for(const Transaction& transaction, std::uint8_t group) {
  for (std::size_t i = 0; i < shapes_.size(); ++i) {
    if (shapes_[i].group == group && same_shape(*shapes_[i].example, transaction, group)) {
      return static_cast<std::uint8_t>(i);
    }
  }
  Shape& shape = shapes_.emplace_back(Shape{.example = &transaction, .group = group, .key_count = 0});
  transaction.for_each_key([&](std::size_t index, KeyKind /*kind*/) {
    if (transaction.limits[index].shadow_group == group) {
      ++shape.key_count;
    }
  });
  return static_cast<std::uint8_t>(shapes_.size() - 1);
}

// A check may join an identical one only if no step between them touches their keys.
bool ScriptBatch::join(const Transaction& transaction, std::span<const std::uint8_t> keys) {
  const std::size_t index = keys_[keys.front()].last_step;
  Step& step = steps_[index];
  if (!step.shareable || step.repeats == max_repeats ||
      !same_shape(*shapes_[step.shape].example, transaction, 0) ||
      !std::ranges::equal(keys, std::span(step_keys_).subspan(step.first_key, step.key_count)) ||
      std::ranges::any_of(keys, [&](std::uint8_t key) { return keys_[key].last_step != index; })) {
    return false;
  }
  ++step.repeats;
  next_task_[step.last_task] = tasks_.size() - 1;
  step.last_task = tasks_.size() - 1;
  return true;
}

// Adds a step for the enforced limits, and then one for each shadow group.
void ScriptBatch::add_steps(const Transaction& transaction, std::span<const std::uint8_t> keys,
                            bool shareable) {
  const std::uint8_t last_group =
      std::ranges::max_element(transaction.limits, {}, &LimitTerms::shadow_group)->shadow_group;
  for (std::uint8_t group = 0; group <= last_group; ++group) {
    const std::uint8_t shape = shape_for(transaction, group);
    steps_.push_back({shape, group, shapes_[shape].key_count, 1, shareable, step_keys_.size(),
                      tasks_.size() - 1, tasks_.size() - 1});
    auto key = keys.begin();
    transaction.for_each_key([&](std::size_t index, KeyKind /*kind*/) {
      if (transaction.limits[index].shadow_group == group) {
        step_keys_.push_back(*key);
        keys_[*key].last_step = steps_.size() - 1;
      }
      ++key;
    });
  }
}

bool ScriptBatch::add(Task& task) {
  const Transaction& transaction = task.completion.transaction();
  if (!tasks_.empty() &&
      (task.alone || tasks_.front().alone || !transaction.is<Charge>() || !charges_ ||
       transaction.time != time_ || tasks_.size() == max_tasks || steps_.size() >= max_steps)) {
    return false;
  }
  const std::size_t known_keys = keys_.size();
  std::array<std::uint8_t, max_update_keys> keys{};
  std::size_t key_count = 0;
  transaction.for_each_key([&](std::size_t index, KeyKind kind) {
    keys.at(key_count++) =
        index_of(transaction.key_text(index, kind), is_string(transaction.limits[index], kind));
  });
  // The cap keeps each run short, since Redis serves nobody else meanwhile.
  if (keys_.size() > max_keys && !tasks_.empty()) {
    keys_.resize(known_keys);
    return false;
  }
  time_ = transaction.time;
  charges_ = transaction.is<Charge>();
  is_plain_ = (is_plain_ || tasks_.empty()) && is_plain(transaction, key_count);
  tasks_.push_back(std::move(task));
  next_task_.push_back(0);
  if (charges_) {
    const bool shareable = !transaction.charge().dry_run && !transaction.charge().force &&
                           !transaction.hold &&
                           std::ranges::all_of(transaction.limits, [](const LimitRequest& limit) {
                             return limit.enforced() && !limit.peek && !limit.block;
                           });
    if (!shareable || keys_.size() != known_keys || !join(transaction, std::span(keys).first(key_count))) {
      add_steps(transaction, keys, shareable);
    }
  }
  return true;
}

void ScriptBatch::write(std::string& out, const Options& options, const Times& times) {
  using net::resp::append_bulk;
  net::resp::append_array(out, 4 + keys_.size());
  append_bulk(out, "EVALSHA");
  const Script& general = charges_ ? scripts().decide : scripts().update;
  append_bulk(out, (is_plain_ ? scripts().decide_plain : general).sha1);
  append_bulk(out, std::to_string(keys_.size()));
  std::uint8_t numbered = 0;
  for (const bool strings : {true, false}) {
    for (BatchKey& key : keys_) {
      if (key.is_string == strings) {
        key.number = ++numbered;
        net::resp::append_joined_bulk(out, {options.prefix, ":", key.text.head, key.text.tail});
      }
    }
  }
  request_.clear();
  append_double(request_, unix_micros(times.deadline.value_or(Instant{})));
  append_double(request_, time_ ? unix_micros(*time_) + 1 : 0);
  request_ += static_cast<char>(std::ranges::count(keys_, true, &BatchKey::is_string));
  request_ += charges_ ? static_cast<char>(shapes_.size())
                       : static_cast<char>(tasks_.front().completion.transaction().operation.index());
  append_double(request_, static_cast<std::int64_t>(options.max_log_entries));
  if (charges_) {
    write_steps(time_.value_or(times.now));
  } else {
    write_update(time_.value_or(times.now));
  }
  append_bulk(out, request_);
}

void ScriptBatch::write_limits(const Shape& shape, Instant now) {
  const Transaction& example = *shape.example;
  const Mode mode = mode_of(example.charge(), shape.group);
  std::size_t written = 0;
  std::size_t counter = 0;
  example.for_each_key([&](std::size_t index, KeyKind kind) {
    if (example.limits[index].shadow_group == shape.group) {
      ++written;
      counter = kind == KeyKind::counter ? written : counter;
      append_key(request_, example, example.limits[index], kind, counter, now);
      if (mode == Mode::forces) {
        append_big_endian(request_,
                          kind == KeyKind::counter ? ceiling_of(example, example.limits[index], kind) : 0, 6);
      }
    }
  });
}

// decide.lua reads all the shapes first. decide_plain.lua holds one at a time, so it gets each where it
// changes.
void ScriptBatch::write_steps(Instant now) {
  if (!is_plain_) {
    for (const Shape& shape : shapes_) {
      request_ += static_cast<char>(mode_of(shape.example->charge(), shape.group));
      request_ += static_cast<char>(shape.key_count);
      write_limits(shape, now);
    }
  }
  std::optional<std::uint8_t> last_shape;
  for (const Step& step : steps_) {
    const bool brings_shape = is_plain_ && std::exchange(last_shape, step.shape) != step.shape;
    const int plain_start = brings_shape ? step.key_count : 0;
    request_ += static_cast<char>(is_plain_ ? plain_start : step.shape + 1);
    request_ += static_cast<char>(step.repeats);
    for (const std::uint8_t key : std::span(step_keys_).subspan(step.first_key, step.key_count)) {
      request_ += static_cast<char>(keys_[key].number);
    }
    if (brings_shape) {
      write_limits(shapes_[step.shape], now);
    }
  }
}

void ScriptBatch::write_update(Instant now) {
  const Transaction& transaction = tasks_.front().completion.transaction();
  const bool needs_record = transaction.is<Settle>() || transaction.is<Renew>();
  std::size_t written = 0;
  const auto number_of = [&](std::size_t index, KeyKind kind) {
    return static_cast<char>(keys_[index_of(transaction.key_text(index, kind), true)].number);
  };
  transaction.for_each_key([&](std::size_t index, KeyKind kind) {
    const LimitRequest& limit = transaction.limits[index];
    const algorithms::Definition& algorithm = of(limit.rule);
    // A last reset follows its counter, unless the keys go one by one.
    append_key(request_, transaction, limit, kind,
               kind == KeyKind::last_reset && !limit.only_key ? written : 0, now);
    ++written;
    request_ += number_of(index, kind);
    request_ += needs_record ? number_of(index, KeyKind::hold_record) : '\0';
    append_big_endian(request_, true_cost_of(transaction, limit, kind), 5);
    append_big_endian(request_, ceiling_of(transaction, limit, kind), 6);
    append_instant(request_, limit.before_charge.at);
    std::string before(1, algorithm.value_letter);
    algorithm.encode(before, limit.before_charge);
    append_sized(request_, before, 1);
  });
  if (const auto* const resumed = std::get_if<ResumeRefunds>(&transaction.operation)) {
    for (const LogRefund& refund : resumed->refunds) {
      append_instant(request_, refund.at);
      append_big_endian(request_, refund.amount, 6);
    }
  }
}

}  // namespace penstock::store::redis
