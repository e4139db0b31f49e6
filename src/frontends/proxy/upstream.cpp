#include "frontends/proxy/upstream.hpp"

namespace penstock::server::proxy {

Upstream::Upstream(net::Loop& loop, const config::Proxy& settings, const net::TlsContext* tls)
    : stream(loop, *this, settings.upstream, settings.connect_timeout, tls, http::max_head_bytes) {}

void Upstream::on_open() {
  connected = true;
  user->on_upstream(*this);
}

void Upstream::on_close(const net::CloseReason& why) {
  failure = why;
  user->on_upstream(*this);
}

std::unique_ptr<Upstream> UpstreamPool::open(Upstream::User& user) {
  auto upstream = std::make_unique<Upstream>(loop_, settings_, tls_ ? &*tls_ : nullptr);
  upstream->user = &user;
  return upstream;
}

std::unique_ptr<Upstream> UpstreamPool::take(Upstream::User& user) {
  if (idle_.empty()) {
    return open(user);
  }
  std::unique_ptr<Upstream> upstream = std::move(idle_.back());
  idle_.pop_back();
  upstream->user = &user;
  return upstream;
}

void UpstreamPool::give_back(std::unique_ptr<Upstream> upstream) {
  if (!upstream->parser.is_done() || !upstream->parser.head().keep_alive || upstream->failure ||
      upstream->stream.unsent() > 0 || !upstream->stream.is_quiet()) {
    return;
  }
  upstream->parser.reset();
  upstream->user = this;
  upstream->reused = true;
  upstream->idle_since.reset();
  idle_.push_back(std::move(upstream));
  if (idle_.size() > max_idle) {
    idle_.pop_front();
  }
}

// Unsolicited bytes could be mistaken for the next response.
void UpstreamPool::on_upstream(Upstream& upstream) {
  if (upstream.failure || !upstream.stream.is_quiet()) {
    std::erase_if(idle_, [&](const std::unique_ptr<Upstream>& idle) { return idle.get() == &upstream; });
  }
}

void UpstreamPool::tick(Deadline now) {
  std::erase_if(idle_, [&](const std::unique_ptr<Upstream>& idle) {
    idle->idle_since = idle->idle_since.value_or(now);
    return now - idle->idle_since.value_or(now) >= settings_.pool_timeout;
  });
}

}  // namespace penstock::server::proxy
