#include "replay/replay.hpp"

#include <fmt/core.h>

#include <map>

#include "base/text.hpp"
#include "engine/worker.hpp"
#include "json/read.hpp"
#include "json/write.hpp"
#include "policy/query.hpp"
#include "policy/ticket.hpp"
#include "replay/line_reader.hpp"

namespace penstock::replay {
namespace {

constexpr Micros store_timeout = std::chrono::seconds{10};
constexpr Micros greatest_disorder = std::chrono::hours{1};
constexpr std::size_t faults_shown = 5;

class Replayer {
 public:
  Replayer(const policy::PolicySet& policies, engine::Engine& engine, const Hooks& hooks)
      : policies_(policies), engine_(engine), hooks_(hooks), worker_(engine, loop_) {
    job_.on_decided = [this] { decided_ = true; };
    policy::set_hold(job_.bill, store_timeout);
    empty_ticket_ = job_.bill.ticket;
  }

  Result<Summary> run(const std::vector<std::string>& logs) {
    worker_.await_store(store_timeout);
    if (engine_.trouble()) {
      return store_failure();
    }
    std::optional<Error> error;
    for (const std::string& path : logs) {
      error = error ? error : play_file(path);
    }
    const std::optional<Error> left_over = worker_.remove_all_keys();
    if (error || left_over) {
      return Error{"replay_failed", (error ? error->message : "") + (error && left_over ? "\n" : "") +
                                        (left_over ? left_over->message : "")};
    }
    return summary_;
  }

 private:
  [[nodiscard]] Error store_failure() const {
    return {"store_unavailable",
            "the replay stopped, because its store failed: " +
                engine_.trouble()
                    .value_or(store::Trouble{.why = "a key is damaged, or it did not answer in time"})
                    .why};
  }

  std::optional<Error> play_file(const std::string& path) {
    Result<LineReader> lines = LineReader::open(path);
    if (!lines) {
      return lines.error();
    }
    while (!hooks_.interrupted()) {
      std::string_view line;
      const Result<LineReader::Status> status = lines->next(line);
      if (!status) {
        return status.error();
      }
      if (*status == LineReader::Status::end) {
        return std::nullopt;
      }
      if (*status == LineReader::Status::too_long) {
        reject({"too_large", "the line is over 1 MiB; put one record on each line"}, path,
               lines->line_number());
      } else if (trim(line).empty() || line == "\xef\xbb\xbf") {
        continue;
      } else if (const std::optional<Error> fault = prepare(line)) {
        reject(*fault, path, lines->line_number());
      } else if (!decide()) {
        return store_failure();
      }
    }
    return Error{"interrupted", "the replay was interrupted"};
  }

  std::optional<Error> prepare(std::string_view record) {
    ++records_;
    std::optional<Error> fault = reader_.read(record, check_, json::Form::record);
    const json::Extras& extras = reader_.extras();
    if (!fault && extras.settles) {
      // A label that names no open hold settles nothing, like a ticket that has run out.
      const auto hold = holds_.find(extras.ticket);
      fault = policy::read_ticket(hold != holds_.end() ? hold->second.ticket : empty_ticket_, check_.cost,
                                  job_.bill);
    } else if (!fault) {
      fault = query_.resolve(policies_, check_, job_.bill);
    }
    job_.bill.time = extras.time;
    return fault;
  }

  // Returns false if Redis failed. A full memory store is part of what a replay shows.
  bool decide() {
    const bool settles = reader_.extras().settles;
    decided_ = settles ? worker_.amend(job_) : worker_.decide(job_);
    loop_.run_until([this] { return decided_; });
    if (job_.bill.failure != store::Failure::none && engine_.options().redis) {
      return false;
    }
    line_.clear();
    if (settles) {
      json::append_settled(line_, job_.bill.amended);
    } else {
      ++(job_.verdict.allowed() ? summary_.allowed : summary_.refused);
      label_ticket();
    }
    if (hooks_.on_decision) {
      if (!settles) {
        json::append_decision(line_, job_, policies_.headers);
      }
      hooks_.on_decision(line_);
    }
    return true;
  }

  // A log cannot know the tickets that a replay makes, so a hold goes by its record's own `ticket`, or
  // else by the record's number.
  void label_ticket() {
    if (job_.ticket().empty()) {
      return;
    }
    const json::Extras& extras = reader_.extras();
    if (holds_.size() >= next_pruning_) {
      std::erase_if(holds_,
                    [&](const auto& hold) { return hold.second.ends_at + greatest_disorder < extras.time; });
      next_pruning_ = 2 * holds_.size() + 1024;
    }
    std::string label = extras.ticket.empty() ? std::to_string(records_) : extras.ticket;
    holds_[label] = {.ticket = job_.bill.ticket, .ends_at = extras.time + check_.hold.value_or(Micros{})};
    job_.bill.ticket = std::move(label);
  }

  void reject(const Error& fault, const std::string& path, std::size_t line_number) {
    ++summary_.bad;
    if (summary_.first_faults.size() < faults_shown) {
      summary_.first_faults.push_back(fmt::format("{}:{}: {}", path, line_number, fault.message));
    }
    if (hooks_.on_decision) {
      line_.clear();
      json::append_error(line_, fault);
      hooks_.on_decision(line_);
    }
  }

  const policy::PolicySet& policies_;
  engine::Engine& engine_;
  const Hooks& hooks_;
  net::Loop loop_;
  engine::Job job_;
  engine::Worker worker_;
  json::CheckReader reader_;
  Check check_;
  policy::Query query_;
  bool decided_ = false;
  std::string line_;
  Summary summary_;
  std::size_t records_ = 0;

  struct Hold {
    std::string ticket;
    Instant ends_at;
  };
  std::map<std::string, Hold> holds_;  // By label.
  std::size_t next_pruning_ = 0;
  std::string empty_ticket_;
};

}  // namespace

Result<Summary> run(config::Config config, const std::vector<std::string>& logs, const Hooks& hooks) {
  store::Options& store = config.store;
  store.snapshot.clear();
  store.memory.linger = greatest_disorder;
  if (store.redis) {
    store.redis->replay = true;
    store.redis->timeout = store_timeout;
    store.redis->prefix += ":replay:" + random_hex(8);
  }
  const Result<std::unique_ptr<engine::Engine>> engine =
      engine::Engine::open(std::move(store), config.policies);
  if (!engine) {
    return engine.error();
  }
  return Replayer(*config.policies, **engine, hooks).run(logs);
}

}  // namespace penstock::replay
