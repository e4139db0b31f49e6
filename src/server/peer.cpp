#include "server/peer.hpp"

#include <utility>

namespace penstock::server {
namespace {

// Closing on unread input would reset the connection, and could cost the client its last answer.
constexpr Micros linger = std::chrono::seconds{1};
constexpr Micros longest_linger = std::chrono::seconds{30};  // While more keeps coming.

}  // namespace

Peer::Peer(Site& site, Arrival arrival, std::size_t input_limit)
    : Connection(site),
      stream_(std::make_unique<net::Stream>(site.loop(), static_cast<Events&>(*this),
                                            std::move(arrival.socket), arrival.tls, input_limit)),
      over_capacity_(arrival.over_capacity) {}

void Peer::close() {
  stream_.reset();
  if (phase_ == Phase::answering) {
    on_abandoned();
  } else if (phase_ != Phase::closed) {
    phase_ = Phase::closed;
    release();
  }
}

void Peer::flush() {
  if (!stream_) {
    return;
  }
  if (phase_ != Phase::closing) {
    stream_->flush();
    return;
  }
  if (!stream_->input().empty()) {
    last_discarded_ = Monotonic::now();
  }
  stream_->consume(stream_->input().size());
  stream_->finish();
  if (stream_->ended() && stream_->unsent() == 0) {
    close();
  }
}

void Peer::tick(Deadline now) {
  if (phase_ == Phase::answering) {
    on_tick(now);
    return;
  }
  const config::Server& limits = site().config().server;
  const auto lasted = now - since_.value_or(now);
  since_ = since_.value_or(now);
  if (stream_->unsent() > 0) {
    if (lasted >= limits.request_timeout) {
      close();
    }
  } else if (phase_ == Phase::closing || over_capacity_) {
    const bool still_sending = now - last_discarded_ < linger && !over_capacity_;
    if (lasted >= (site().draining() ? drain_grace : linger) &&
        (!still_sending || lasted >= longest_linger)) {
      phase_ == Phase::idle ? on_idle() : close();
    }
  } else if (phase_ == Phase::idle) {
    if (lasted >= limits.idle_timeout ||
        (site().draining() && delays_exit() && now - site().draining_since() >= drain_grace)) {
      on_idle();
    }
  } else if (lasted >= limits.request_timeout) {
    on_late();
  }
}

}  // namespace penstock::server
