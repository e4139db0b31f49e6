#pragma once

#include <utility>

#include "frontends/proxy/upstream.hpp"

namespace penstock::server::proxy {

// Moves bytes both ways after an upgrade, and passes each side's end on to the other.
class Tunnel {
 public:
  // Returns whether any moved. Nothing is taken from one side while `max_unsent` waits for the other.
  bool relay(net::Stream& client, Upstream& upstream, std::size_t max_unsent) {
    const bool went_up = !upstream.failure && pour(client, upstream.stream, max_unsent, upstream_told_);
    return pour(upstream.stream, client, max_unsent, client_told_) || went_up;
  }

  [[nodiscard]] bool is_over(const net::Stream& client, const Upstream& upstream) const {
    const bool both_ended = upstream_told_ && client_told_ && upstream.stream.unsent() == 0;
    return (both_ended || (upstream.failure && upstream.stream.input().empty())) && client.unsent() == 0;
  }

  [[nodiscard]] bool upstream_has_ended() const { return client_told_; }

 private:
  static bool pour(net::Stream& from, net::Stream& to, std::size_t max_unsent, bool& finished) {
    const std::string_view bytes = to.unsent() < max_unsent ? from.input() : std::string_view();
    to.output() += bytes;
    from.consume(bytes.size());
    to.flush();
    if (from.ended() && from.input().empty() && !std::exchange(finished, true)) {
      to.finish();
    }
    return !bytes.empty();
  }

  bool upstream_told_ = false;
  bool client_told_ = false;
};

}  // namespace penstock::server::proxy
