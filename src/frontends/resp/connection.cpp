#include "frontends/resp/connection.hpp"

#include <list>
#include <utility>

#include "base/text.hpp"
#include "frontends/resp/connection_commands.hpp"
#include "frontends/resp/throttle.hpp"
#include "server/client_connection.hpp"

namespace penstock::server::resp {
namespace {

using namespace net::resp;

constexpr std::size_t batch_size = 16;
constexpr std::size_t max_cached_bytes = 128;
constexpr std::size_t max_in_flight = 128;
constexpr std::size_t max_transaction_bytes = 1 << 20;

// Commands go to the store together, and their replies keep their order.
class RespConnection final : public ClientConnection {
 public:
  RespConnection(ThreadContext& context, NothingShared& /*shared*/, AcceptedSocket accepted)
      : ClientConnection(context, std::move(accepted), max_command_bytes),
        commands_(listener().token),
        serve_timer_(context.loop(), [this] { serve(); }) {}

 private:
  enum class TaskKind : std::uint8_t { throttle, credit, removal, last_removal };

  struct Task {
    engine::Job job;
    TaskKind kind = TaskKind::throttle;
    std::int64_t quantity = 0;
    bool done = false;
    std::string later_replies;  // The reply to the next command, if that needed no store.
  };

  struct Transaction {
    std::string commands;
    std::size_t count = 0;
    bool too_large = false;
  };

  void serve() override {
    if (phase() >= Phase::closing) {
      flush();
      return;
    }
    bool served = false;
    bool needs_input = false;
    for (deliver(); !needs_input && has_room(); deliver()) {
      while (!needs_input && batch_.size() < batch_size && has_room()) {
        needs_input = !serve_next();
        served = served || !needs_input;
      }
      submit();
    }
    choose_phase(served, needs_input);
  }

  bool has_room() {
    if (client() == nullptr || quitting_) {
      return false;
    }
    if (client()->unsent() >= max_unsent) {
      client()->flush();
    }
    const Task* const last = newest();
    return client()->unsent() < max_unsent && tasks_.size() < max_in_flight &&
           (last == nullptr || last->later_replies.empty());
  }

  Task* newest() {
    std::list<Task>& list = batch_.empty() ? tasks_ : batch_;
    return list.empty() ? nullptr : &list.back();
  }

  void submit() {
    bool earlier_pending = !tasks_.empty();
    for (Task& task : batch_) {
      if (task.kind == TaskKind::throttle) {
        task.job.transaction().charge().skip_cache = earlier_pending;
      }
      task.done = context().worker().run(task.job);
      earlier_pending = earlier_pending || !task.done;
    }
    tasks_.splice(tasks_.end(), batch_);
  }

  void deliver() {
    for (; !tasks_.empty() && tasks_.front().done; spare_.splice(spare_.begin(), tasks_, tasks_.begin())) {
      if (client() != nullptr) {
        finish(tasks_.front(), client()->output());
      }
    }
  }

  void choose_phase(bool served, bool needs_input) {
    if (!tasks_.empty()) {
      enter(Phase::answering);
    } else if (client() == nullptr) {
      enter(Phase::closing);
      close();
    } else if (quitting_ ||
               (needs_input && (client()->ended() || (context().draining() && !is_in_mid_command())))) {
      enter(Phase::closing);
    } else if (const Phase next = is_in_mid_command() ? Phase::receiving : Phase::idle;
               served || next != phase()) {
      enter(next);
    }
    flush();
  }

  [[nodiscard]] bool is_in_mid_command() const { return !client()->input().empty() || transaction_; }

  std::string& out() { return newest() == nullptr ? client()->output() : newest()->later_replies; }

  void quit_with(std::string_view error) {
    append_error(out(), error);
    quitting_ = true;
  }

  // Returns whether there was a whole command.
  bool serve_next() {
    const bool executing = executed_ < executing_.size();
    const std::string_view input =
        executing ? std::string_view(executing_).substr(executed_) : client()->input();
    const Parsed parsed = parse_command(input, words_);
    if (!parsed.error.empty()) {
      quit_with("ERR Protocol error: " + std::string(parsed.error));
    } else if (parsed.size > 0 && over_capacity()) {
      quit_with("ERR max number of clients reached: " + std::string(too_many_connections));
    } else if (parsed.size > 0) {
      executing ? static_cast<void>(executed_ += parsed.size) : client()->consume(parsed.size);
      if (!words_.empty()) {
        dispatch(input.substr(0, parsed.size));
      }
    }
    return parsed.size > 0;
  }

  [[nodiscard]] bool is(std::string_view command) const {
    return words_.front() == command || equal_ignoring_case(words_.front(), command);
  }

  void dispatch(std::string_view bytes) {
    const bool can_run = commands_.authenticated() && !transaction_;
    if (can_run && is("CL.THROTTLE")) {
      throttle();
    } else if (is("POST") || is("Host:")) {
      // A web page could send commands in a body.
      quit_with("ERR this port speaks Redis's protocol, not HTTP");
    } else if (is("QUIT")) {
      out() += ok_reply;
      quitting_ = true;
    } else if (commands_.authenticated() && (transaction_ || is("MULTI") || is("EXEC") || is("DISCARD"))) {
      transact(bytes);
    } else if (can_run && (is("DEL") || is("UNLINK"))) {
      remove();
    } else {
      commands_.answer(words_, out());
    }
  }

  // Clients wrap a pipeline in MULTI by default. Its commands run in order, but others' may come between.
  void transact(std::string_view bytes) {
    if (is("MULTI") && !transaction_) {
      transaction_ = Transaction{};
      out() += ok_reply;
    } else if (!transaction_ || is("MULTI")) {
      append_error(out(), transaction_ ? "ERR MULTI calls can not be nested" : "ERR there has been no MULTI");
    } else if (is("DISCARD")) {
      transaction_.reset();
      out() += ok_reply;
    } else if (!is("EXEC")) {
      transaction_->too_large |= transaction_->commands.size() + bytes.size() > max_transaction_bytes;
      transaction_->commands += transaction_->too_large ? "" : bytes;
      ++transaction_->count;
      out() += transaction_->too_large ? "-ERR the transaction is over 1 MiB\r\n" : "+QUEUED\r\n";
    } else if (transaction_->too_large) {
      transaction_.reset();
      append_error(out(), "EXECABORT Transaction discarded because of previous errors.");
    } else {
      append_array(out(), transaction_->count);
      executing_ = std::move(transaction_->commands);
      executed_ = 0;
      transaction_.reset();
    }
  }

  void throttle() {
    // A client mostly sends the same numbers with each key, so the last ones are kept.
    const std::string_view numbers =
        words_.size() > 2 ? std::string_view(words_[1].end(), words_.back().end()) : "";
    if (numbers.empty() || numbers != last_numbers_) {
      const Result<Throttle> throttle = read_throttle(words_);
      if (!throttle) {
        context().count_bad_request();
        append_error(out(), throttle.error().message);
        return;
      }
      last_throttle_ = *throttle;
      last_numbers_ = numbers.substr(0, numbers.size() <= max_cached_bytes ? numbers.size() : 0);
    }
    if (last_throttle_.quantity >= 0) {
      start(TaskKind::throttle, words_[1], last_throttle_);
      return;
    }
    start(TaskKind::credit, words_[1], last_throttle_);
    start(TaskKind::throttle, words_[1], {.rule = last_throttle_.rule, .quantity = 0});
  }

  void remove() {
    if (words_.size() == 1) {
      append_arity_error(out(), words_.front());
    }
    for (std::size_t i = 1; i < words_.size(); ++i) {
      start(i + 1 == words_.size() ? TaskKind::last_removal : TaskKind::removal, words_[i], {});
    }
  }

  void start(TaskKind kind, std::string_view key, const Throttle& throttle) {
    if (spare_.empty()) {
      Task& added = spare_.emplace_back();
      added.job.brief_if_allowed = true;
      added.job.on_done = [this, &added] {
        added.done = true;
        serve_timer_.soon();
      };
    }
    Task& task = spare_.front();
    task.kind = kind;
    task.quantity = throttle.quantity;
    fill_job(task.job, context().policies(), key, commands_.key_suffix(), throttle);
    if (kind >= TaskKind::removal) {
      task.job.transaction().operation = store::Reset{};
    }
    context().worker().prefetch(task.job);
    batch_.splice(batch_.end(), spare_, spare_.begin());
  }

  void finish(Task& task, std::string& replies) {
    if (task.kind != TaskKind::throttle) {
      removed_ += task.job.outcome().changed && task.kind != TaskKind::credit ? 1 : 0;
      unconfirmed_ = unconfirmed_ || task.job.failed();
    }
    if (task.kind == TaskKind::throttle || task.kind == TaskKind::last_removal) {
      if (std::exchange(unconfirmed_, false)) {
        append_error(replies, "ERR the store did not confirm this, and may or may not have done it");
      } else if (task.kind == TaskKind::throttle) {
        append_reply(replies, task.job, task.quantity);
      } else {
        append_integer(replies, removed_);
      }
      removed_ = 0;
    }
    if (!task.later_replies.empty()) {
      replies += std::exchange(task.later_replies, {});
    }
  }

  void on_late() override {
    quit_with("ERR the command did not arrive within server.request_timeout");
    choose_phase(false, false);
  }

  ConnectionCommands commands_;
  Words words_;
  std::string last_numbers_;  // The arguments of `last_throttle_`, as they were sent.
  Throttle last_throttle_;
  std::list<Task> tasks_;  // Oldest first.
  std::list<Task> batch_;  // Parsed, but not yet in `tasks_`.
  std::list<Task> spare_;
  std::optional<Transaction> transaction_;
  std::string executing_;  // The commands of the last EXEC, which go before any further input.
  std::size_t executed_ = 0;
  std::int64_t removed_ = 0;  // Keys that the current DEL has removed.
  bool unconfirmed_ = false;
  bool quitting_ = false;
  net::Timer serve_timer_;
};

}  // namespace

Result<std::unique_ptr<Frontend>> make_frontend(ThreadContext& context, ConnectionList& /*connections*/) {
  return SimpleFrontend<RespConnection, NothingShared>::make(context);
}

}  // namespace penstock::server::resp
