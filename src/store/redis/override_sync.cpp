#include "store/redis/override_sync.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "store/redis/script/scripts.hpp"

namespace penstock::store::redis {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view tag = "overrides";
constexpr Micros interval = 500ms;
constexpr Micros retry_interval = 20ms;
constexpr Micros read_timeout = 1s;
constexpr Micros write_timeout = 3s;
constexpr std::size_t sweep_slice = 256;

}  // namespace

OverrideSync::OverrideSync(net::Loop& loop, Context& context, Router& router, Replica replica)
    : context_(context),
      router_(router),
      replica_(std::move(replica)),
      timer_(loop, [this] { tick(); }),
      sweeper_(loop, [this] { sweep(); }) {
  const std::array<std::string_view, 3> names{"values", "order", "due"};
  std::ranges::transform(names, keys_.begin(), [&](std::string_view name) {
    return fmt::format("{}:{{{}}}:{}:v1", context.options.prefix, tag, name);
  });
  context.awaits_overrides = true;
  timer_.soon();
}

Session* OverrideSync::session() { return router_.ready_session_for(tag); }

void OverrideSync::run_script(Session& session, const std::vector<std::string>& arguments,
                              RedisConnection::OnReply on_reply) {
  std::vector<std::string_view> words{"EVALSHA", scripts().overrides.sha1, "3", keys_[0], keys_[1], keys_[2]};
  words.insert(words.end(), arguments.begin(), arguments.end());
  session.connection().send(words, std::move(on_reply));
  session.watch();
}

bool OverrideSync::on_error(Session& session, std::string_view error) {
  if (error.starts_with("NOSCRIPT")) {
    session.load_scripts();
  } else if (is_resharding(context_, error)) {
    router_.refresh();
  } else {
    return false;
  }
  timer_.start_by(Monotonic::now() + retry_interval);
  return true;
}

void OverrideSync::tick() {
  const Deadline now = Monotonic::now();
  has_tried_ = has_tried_ || (router_.first_attempt_done() && session() == nullptr);
  // A table that is missing must be read as soon as its server is back.
  const bool is_urgent =
      !has_tried_ || !writes_.empty() || (context_.awaits_overrides && session() == nullptr);
  timer_.start(now + (is_urgent ? retry_interval : interval));
  while (!writes_.empty() && writes_.front().deadline <= now) {
    finish(writes_.front().number,
           Error{"store_unavailable",
                 "Redis did not confirm the change, which may or may not have been made; try again"});
  }
  for (Write& write : writes_) {
    send(write);
  }
  if (now >= reading_until_) {
    read();
  }
}

void OverrideSync::read() {
  Session* const server = session();
  if (server == nullptr) {
    return;
  }
  reading_until_ = Monotonic::now() + read_timeout;
  const auto guarded = [this, server](auto then) {
    return [this, server, then](const Reply& reply) {
      reading_until_ = {};
      if (!reply.is_error()) {
        ++replies_read_;
        then(reply);
      } else if (!on_error(*server, reply.text())) {
        has_tried_ = true;
        context_.awaits_overrides = true;
        context_.health.warn("overrides", fmt::format("cannot read the live overrides from Redis at {}: {}",
                                                      server->name(), explain(reply.text()).text));
      }
    };
  };
  if (epoch_ != no_table || is_reading_all_) {
    run_script(*server, {"read", std::to_string(seen_)},
               guarded([this](const Reply& reply) { on_page(reply); }));
    return;
  }
  // Until there is a table, this needs no grant beyond those of a check.
  server->connection().send({"EXISTS", keys_[0]}, guarded([this](const Reply& reply) {
                              if (reply.integer() == 1) {
                                epoch_ = unknown_epoch;
                                read();
                              } else {
                                finish_reading();
                              }
                            }));
  server->watch();
}

void OverrideSync::apply(const Change& change) {
  replica_.apply(change);
  if (confirmed_ && !change.value.empty()) {
    confirmed_->insert(change.id);
  }
}

void OverrideSync::on_page(const Reply& reply) {
  const auto number = [&](std::size_t index) { return reply[index].integer().value_or(0); };
  const std::int64_t epoch = number(0);
  const std::int64_t top = number(1);
  // Resynchronize if the table was replaced, lost changes, or pruned removals that we missed.
  if (epoch != epoch_ || seen_ > top || (!is_reading_all_ && seen_ < number(2))) {
    const bool has_entries = !replica_.ids("", 1).empty();
    if (epoch != epoch_ && (epoch_ > no_table || epoch == no_table) && has_entries) {
      replica_.on_table_lost();
    }
    is_reading_all_ = true;
    confirmed_ = has_entries ? std::optional(std::set<std::string>()) : std::nullopt;
    sweeper_.cancel();
    epoch_ = epoch;
    seen_ = 0;
    read();
    return;
  }
  for (std::size_t i = 4; i + 1 < reply.size(); i += 2) {
    apply({.id = std::string(reply[i].text()), .value = std::string(reply[i + 1].text())});
  }
  seen_ = number(3);
  if (seen_ < top) {
    read();
    return;
  }
  if (std::exchange(is_reading_all_, false) && confirmed_) {
    swept_until_.clear();
    sweep();
  }
  finish_reading();
}

void OverrideSync::sweep() {
  const std::vector<std::string> ids = replica_.ids(swept_until_, sweep_slice);
  for (const std::string& id : ids) {
    if (confirmed_ && confirmed_->erase(id) == 0) {
      replica_.apply({.id = id});
    }
  }
  if (ids.empty()) {
    confirmed_.reset();
    return;
  }
  swept_until_ = ids.back();
  sweeper_.soon();
}

void OverrideSync::finish_reading() {
  if (context_.awaits_overrides.exchange(false) && has_tried_) {
    log::info("the live overrides have been read from Redis");
  }
  has_tried_ = true;
}

void OverrideSync::write(std::vector<Change> changes, OnWritten on_written) {
  send(writes_.emplace_back(
      Write{++writes_made_, std::move(changes), std::move(on_written), Monotonic::now() + write_timeout}));
  timer_.start_by(Monotonic::now() + interval);
}

void OverrideSync::send(Write& write) {
  Session* const server = session();
  if (write.sent || server == nullptr) {
    return;
  }
  write.sent = true;
  std::vector<std::string> arguments{"write"};
  for (const Change& change : write.changes) {
    arguments.insert(arguments.end(), {change.id, change.value,
                                       std::to_string(unix_micros(change.until.value_or(Instant{})))});
  }
  run_script(*server, arguments, [this, server, number = write.number](const Reply& reply) {
    const auto found = std::ranges::find(writes_, number, &Write::number);
    if (found == writes_.end()) {
      return;
    }
    if (!reply.is_error()) {
      std::ranges::for_each(found->changes, [this](const Change& change) { apply(change); });
      epoch_ = epoch_ == no_table ? unknown_epoch : epoch_;
      finish(number, std::nullopt);
    } else if (on_error(*server, reply.text())) {
      found->sent = false;
    } else {
      finish(number, Error{"store_unavailable", "Redis refused the change: " + explain(reply.text()).text});
    }
  });
}

void OverrideSync::finish(std::uint64_t number, const std::optional<Error>& error) {
  const auto found = std::ranges::find(writes_, number, &Write::number);
  const OnWritten on_written = std::move(found->on_written);
  writes_.erase(found);
  on_written(error);
}

}  // namespace penstock::store::redis
