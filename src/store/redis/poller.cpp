#include "store/redis/poller.hpp"

#include <algorithm>
#include <utility>

namespace penstock::store::redis {
namespace {

using namespace std::chrono_literals;

constexpr Micros least_patience = 500ms;
constexpr Micros greatest_patience = 1s;
constexpr Micros connecting_patience = 5s;  // Resolving and trying several addresses included.
constexpr Micros troubled_interval = 200ms;

}  // namespace

Poller::Poller(net::Loop& loop, Context& context, Plan plan)
    : plan_(std::move(plan)),
      seeds_(plan_.servers.size()),
      patience_(std::clamp(context.longest_silence(), least_patience, greatest_patience)),
      link_(loop, context.tls.get(), [this](const std::string& why) { pass_on(why); }),
      timer_(loop, [this] { on_timer(); }) {
  timer_.soon();
}

void Poller::hurry() {
  if (!waiting_) {
    timer_.start_by(last_asked_ + troubled_interval);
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
  const bool all_in_doubt = std::ranges::all_of(plan_.servers, plan_.in_doubt);
  for (std::size_t tried = 0; tried < plan_.servers.size(); ++tried) {
    asked_ = plan_.servers[next_++ % plan_.servers.size()];
    if (all_in_doubt || !plan_.in_doubt(asked_)) {
      break;
    }
  }
  link_.close();
  link_.open(asked_, plan_.credentials, patience_);
}

void Poller::on_timer() {
  const Deadline now = Monotonic::now();
  if (waiting_) {
    if (link_.silent_since() > now - (link_.is_connected() ? patience_ : connecting_patience)) {
      timer_.start(now + troubled_interval / 4);
    } else {
      pass_on("no reply");
    }
    return;
  }
  if (!link_.is_open() || plan_.in_doubt(asked_)) {
    choose_server();
  }
  append_array(link_.buffer(), plan_.question.size());
  for (const std::string& word : plan_.question) {
    append_bulk(link_.buffer(), word);
  }
  link_.expect([this](const Reply& reply) { on_reply(reply); });
  link_.flush();
  waiting_ = true;
  last_asked_ = now;
  timer_.start(now + patience_);
}

void Poller::on_reply(const Reply& reply) {
  const std::optional<std::string> fault =
      reply.is_error() ? explain(reply.text()) : plan_.on_answer(reply, asked_);
  if (fault) {
    pass_on(*fault);
    return;
  }
  waiting_ = false;
  failures_ = 0;
  worst_failure_.clear();
  if (plan_.all_well()) {
    timer_.start_in(plan_.interval);
    return;
  }
  // This server may be cut off from the others, and not know what they have decided.
  link_.close();
  timer_.start_in(troubled_interval);
}

void Poller::pass_on(const std::string& why) {
  // What a server said tells more than another's refusal to connect, and takes more words.
  if (const std::string failure = asked_.to_string() + ": " + why; failure.size() > worst_failure_.size()) {
    worst_failure_ = failure;
  }
  link_.close();
  const bool was_waiting = std::exchange(waiting_, false);
  if (was_waiting && ++failures_ >= plan_.servers.size()) {
    failures_ = 0;
    timer_.start_in(troubled_interval);
    plan_.on_nobody(std::exchange(worst_failure_, {}));
  } else {
    timer_.start_in(was_waiting ? Micros::zero() : troubled_interval);
  }
}

}  // namespace penstock::store::redis
