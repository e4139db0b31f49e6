// The part of a batch that reads the script's reply into the tasks' outcomes.

#include <algorithm>

#include "algorithms/log_entries.hpp"
#include "store/redis/script/script_batch.hpp"

namespace penstock::store::redis {
namespace {

using algorithms::BlockState;
using Status = ScriptBatch::Status;

// The index of the limit that has the key at this place, from 1, among the enforced limits' keys.
std::optional<std::size_t> limit_with_key(const Transaction& transaction, std::int64_t place) {
  std::optional<std::size_t> found;
  transaction.for_each_key([&](std::size_t index, KeyKind /*kind*/) {
    if ((transaction.limits[index].enforced() || !transaction.is<Charge>()) && --place == 0) {
      found = index;
    }
  });
  return found;
}

// A byte of the reply is a count, or one of the failures that request.lua lists.
Status status_of(std::int64_t code) {
  return code <= ScriptBatch::max_repeats ? Status::decided
                                          : static_cast<Status>(std::min<std::int64_t>(code, 254));
}

}  // namespace

// Returns false if a value makes no sense, after which nothing more of the reply can be placed.
bool ScriptBatch::read_values(std::size_t count, ByteReader& bytes) {
  values_.assign(count, {});
  for (StoredValue& value : values_) {
    value.letter = static_cast<char>(bytes.big_endian(1));
    if (value.letter == BlockState::value_letter) {
      value.state = algorithms::State::from(BlockState::decode(bytes));
    } else if (value.letter != 0) {
      const algorithms::Definition* const algorithm = algorithms::find_by_letter(value.letter);
      const std::optional<algorithms::State> state =
          algorithm != nullptr ? algorithm->decode(bytes) : std::nullopt;
      if (!state) {
        return false;
      }
      value.state = *state;
    }
  }
  return true;
}

// Gives a group's limits the values that were read, plus the charges of the identical checks ahead of this
// one. Returns whether they all admit, or nothing if a value is of the wrong kind.
std::optional<bool> ScriptBatch::fill_in(const Completion& completion, std::uint8_t group, Instant now,
                                         std::int64_t checks_ahead) const {
  const Transaction& transaction = completion.transaction();
  bool well_formed = true;
  bool all_admit = true;
  auto next_value = values_.begin();
  transaction.for_each_key([&](std::size_t index, KeyKind kind) {
    const LimitRequest& limit = transaction.limits[index];
    if (limit.shadow_group != group) {
      return;
    }
    const auto& [letter, stored] = *next_value++;
    const algorithms::Definition& algorithm = of(limit.rule);
    LimitResult& result = completion.outcome().limits[index];
    result.read = true;
    if (kind == KeyKind::counter) {
      const bool found = letter == algorithm.value_letter;
      well_formed = well_formed && (found || letter == 0);
      result.before = found ? algorithm.advance(limit.rule, stored, now) : algorithm.fresh(limit.rule, now);
      if (checks_ahead > 0) {
        result.before = algorithm.add(limit.rule, result.before, checks_ahead * limit.cost);
      }
      all_admit = all_admit && algorithm.fits(limit.rule, result.before, transaction.demand(limit));
    } else if (kind == KeyKind::open_holds) {
      result.held_cost = stored.as<algorithms::LogSummary>().used;
    } else if (kind == KeyKind::block) {
      result.block = stored.as<BlockState>().advanced_to(now);
      all_admit = all_admit && !result.is_banned();
    }
  });
  return well_formed ? std::optional{all_admit} : std::nullopt;
}

void ScriptBatch::read_step(const Step& step, Instant now, ByteReader& bytes) {
  std::size_t task = step.first_task;
  for (std::int64_t left = step.repeats; left > 0;) {
    const std::int64_t admitted = bytes.big_endian(1);
    Status status = status_of(admitted);
    const std::int64_t damaged_key = status == Status::damaged ? bytes.big_endian(1) : 0;
    if (status == Status::decided && !read_values(step.key_count, bytes)) {
      bytes.take(bytes.rest().size() + 1);
    }
    if (bytes.overrun() || (status == Status::decided && admitted > left)) {
      status = Status::garbled;
    }
    const bool charged = status == Status::decided && admitted > 0;
    const std::int64_t covered = charged ? admitted : left;
    for (std::int64_t ahead = 0; ahead < covered; ++ahead, task = next_task_[task]) {
      const Completion& completion = tasks_[task].completion;
      bool agrees = true;
      if (completion && status == Status::decided) {
        const std::optional<bool> admits = fill_in(completion, step.group, now, charged ? ahead : 0);
        const Charge& charge = completion.transaction().charge();
        agrees = admits && (charge.dry_run || charge.force || *admits == charged);
      }
      if (step.group != 0) {
        continue;  // A shadow group that fails is only left unread.
      }
      statuses_[task] = agrees ? status : Status::garbled;
      if (completion && status == Status::damaged) {
        tasks_[task].damaged = limit_with_key(completion.transaction(), damaged_key);
      }
    }
    left -= covered;
  }
}

void ScriptBatch::read_update(ByteReader& bytes) {
  const std::int64_t code = bytes.big_endian(1);
  statuses_.front() = status_of(code);
  const Completion& completion = tasks_.front().completion;
  if (!completion) {
    return;
  }
  Outcome& outcome = completion.outcome();
  outcome.changed = code == 1;
  outcome.commit = code == 2 || code == 3 ? static_cast<Commit>(code - 1) : Commit::none;
  while (const std::optional<std::size_t> limit =
             limit_with_key(completion.transaction(), bytes.big_endian(1))) {
    const bool is_debt = bytes.big_endian(1) == 1;
    const std::int64_t amount = bytes.big_endian(6);
    if (!is_debt) {
      outcome.unfinished.emplace_back(*limit, LogRefund{bytes.instant(), amount});
    } else if (read_values(1, bytes)) {
      outcome.debts.push_back({.limit = *limit, .amount = amount, .after = values_.front().state});
    }
  }
}

std::span<const Status> ScriptBatch::read(Instant redis_now, std::string_view steps) {
  statuses_.assign(tasks_.size(), Status::decided);
  ByteReader bytes(steps);
  for (const Step& step : steps_) {
    read_step(step, time_.value_or(redis_now), bytes);
  }
  if (!charges_) {
    read_update(bytes);
  }
  return statuses_;
}

}  // namespace penstock::store::redis
