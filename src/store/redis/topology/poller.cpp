#include "store/redis/topology/poller.hpp"

#include <algorithm>
#include <utility>

namespace penstock::store::redis {
namespace {

using namespace std::chrono_literals;

constexpr Micros min_timeout = 500ms;
constexpr Micros max_timeout = 1s;
constexpr Micros connect_timeout = 5s;  // Resolving and trying several addresses included.
constexpr Micros degraded_interval = 200ms;

}  // namespace

Poller::Poller(net::Loop& loop, Context& context, Plan plan)
    : plan_(std::move(plan)),
      seeds_(plan_.servers.size()),
      timeout_(std::clamp(context.longest_silence(), min_timeout, max_timeout)),
      connection_(loop, &context.secrets, [this](const net::CloseReason& why) { try_next_server(why.text); }),
      timer_(loop, [this] { on_timer(); }) {
  timer_.soon();
}

void Poller::poll_soon() {
  if (!waiting_) {
    timer_.start_by(last_asked_ + degraded_interval);
  }
}

void Poller::add_servers(const std::vector<net::Endpoint>& servers) {
  plan_.servers.resize(seeds_);
  for (const net::Endpoint& server : servers) {
    if (std::ranges::find(plan_.servers, server) == plan_.servers.end()) {
      plan_.servers.push_back(server);
    }
  }
}

void Poller::choose_server() {
  const bool all_suspect = std::ranges::all_of(plan_.servers, plan_.is_suspect);
  for (std::size_t tried = 0; tried < plan_.servers.size(); ++tried) {
    asked_ = plan_.servers[next_++ % plan_.servers.size()];
    if (all_suspect || !plan_.is_suspect(asked_)) {
      break;
    }
  }
  connection_.open(asked_, plan_.credentials, timeout_);
}

void Poller::on_timer() {
  const Deadline now = Monotonic::now();
  if (waiting_) {
    if (connection_.silent_since() > now - (connection_.is_connected() ? timeout_ : connect_timeout)) {
      timer_.start(now + degraded_interval / 4);
    } else {
      try_next_server("no reply");
    }
    return;
  }
  if (!connection_.is_open() || plan_.is_suspect(asked_)) {
    choose_server();
  }
  connection_.send(plan_.question, [this](const Reply& reply) { on_reply(reply); });
  waiting_ = true;
  last_asked_ = now;
  timer_.start(now + timeout_);
}

void Poller::on_reply(const Reply& reply) {
  const std::optional<std::string> failure =
      reply.is_error() ? explain(reply.text()).text : plan_.on_answer(reply, asked_);
  if (failure) {
    try_next_server(*failure);
    return;
  }
  waiting_ = false;
  failures_ = 0;
  worst_failure_.clear();
  if (plan_.is_healthy()) {
    timer_.start_in(plan_.interval);
    return;
  }
  // This server may be partitioned, and so out of date.
  connection_.close();
  timer_.start_in(degraded_interval);
}

void Poller::try_next_server(const std::string& why) {
  // The longest message is kept, since a reply says more than a refused connection.
  if (const std::string failure = asked_.to_string() + ": " + why; failure.size() > worst_failure_.size()) {
    worst_failure_ = failure;
  }
  connection_.close();
  const bool was_waiting = std::exchange(waiting_, false);
  if (was_waiting && ++failures_ >= plan_.servers.size()) {
    failures_ = 0;
    timer_.start_in(degraded_interval);
    plan_.on_all_failed(std::exchange(worst_failure_, {}));
  } else {
    timer_.start_in(was_waiting ? Micros::zero() : degraded_interval);
  }
}

}  // namespace penstock::store::redis
