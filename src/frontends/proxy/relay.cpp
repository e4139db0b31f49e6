#include "frontends/proxy/relay.hpp"

#include <fmt/core.h>

#include "frontends/proxy/heads.hpp"
#include "frontends/proxy/settlement.hpp"
#include "server/client_connection.hpp"

namespace penstock::server::proxy {
namespace {

using http::Step;

constexpr std::size_t greatest_idle_buffer = 16 << 10;
constexpr int max_interim_responses = 16;

}  // namespace

void Relay::enter(Stage stage) {
  exchange_.stage = stage;
  exchange_.stalled_since.reset();
}

void Relay::start() {
  exchange_ = {.upgrading = head().method == "GET" && !head().is_http_10 && parser().is_done() &&
                            names_websocket(head())};
  send_to(pool_.take(*this));
}

// Sends the head, and all that has been read of the body.
void Relay::send_to(std::unique_ptr<Upstream> upstream) {
  upstream_ = std::move(upstream);
  enter(Stage::asking);
  exchange_.may_resend = upstream_->reused && is_idempotent(head().method);
  exchange_.chunks_up = head().chunked && !parser().is_done();
  std::string& out = upstream_->stream.output();
  client_.append_request_head(out, exchange_.upgrading);
  if (exchange_.chunks_up) {
    out += chunked_header;
  } else if (head().chunked || head().content_length) {
    append_content_length(out, head().content_length.value_or(body_.size()));
  }
  out += "\r\n";
  send_piece(body_);
  pump();
}

void Relay::send_piece(std::string_view piece) {
  std::string& out = upstream_->stream.output();
  if (exchange_.chunks_up) {
    append_chunk(out, piece);
    out += parser().is_done() ? last_chunk : "";
  } else {
    out += piece;
  }
  upstream_->stream.flush();
}

void Relay::pump() {
  const auto at = [this](Stage stage) { return exchange_.stage == stage; };
  if (((at(Stage::asking) || at(Stage::relaying)) && !relay_request()) ||
      (at(Stage::asking) && !read_response_head()) || (at(Stage::relaying) && !relay_response())) {
    return;
  }
  if (at(Stage::tunneling)) {
    relay_tunnel();
  } else if (at(Stage::flushing) && client_.stream().unsent() == 0) {
    if (body_.capacity() > greatest_idle_buffer) {
      std::string().swap(body_);
    }
    client_.on_relayed();
  }
}

bool Relay::relay_request() {
  if (parser().is_done() || upstream_->failure || upstream_->stream.unsent() >= max_unsent) {
    return true;
  }
  std::string& piece = context_.scratch().body;
  piece.clear();
  const Step step = client_.read_request_body(piece);
  if (step == Step::failed && exchange_.stage == Stage::asking) {
    upstream_.reset();
    client_.on_bad_request(parser().fault());
    return false;
  }
  if (step == Step::failed || (step == Step::need_more && client_.stream().ended())) {
    client_.drop();
    return false;
  }
  exchange_.may_resend = exchange_.may_resend && body_.size() + piece.size() <= identity::max_searched_body;
  if (exchange_.may_resend) {
    body_ += piece;
  }
  if (!piece.empty() || step == Step::done) {
    exchange_.stalled_since.reset();
    send_piece(piece);
  }
  return true;
}

bool Relay::read_response_head() {
  while (exchange_.stage == Stage::asking) {
    std::string_view input = upstream_->stream.input();
    const std::size_t held = input.size();
    exchange_.may_resend = exchange_.may_resend && held == 0;
    const Step step = upstream_->parser.read_head(input, head().method == "HEAD");
    upstream_->stream.consume(held - input.size());
    const http::Head& response = upstream_->parser.head();
    if (step == Step::need_more) {
      return !upstream_->is_over() || on_no_response();
    }
    if (step == Step::failed) {
      return give_up(502, "its response cannot be read: " + upstream_->parser.fault().error.message);
    }
    if (response.status >= 200 ||
        (response.status == 101 && exchange_.upgrading && names_websocket(response))) {
      start_relaying(response);
    } else if (response.status == 101 || response.status < 100 ||
               ++exchange_.interim_responses > max_interim_responses) {
      return give_up(502, fmt::format("it sent a {} that nobody asked for", response.status));
    } else {
      if (response.status != 100 && !head().is_http_10) {
        append_response_head(client_.stream().output(), response, {}, context_.scratch().date);
        client_.stream().output() += "\r\n";
        client_.stream().flush();
      }
      upstream_->parser.reset();
    }
  }
  return true;
}

// The app may close an idle connection just as a request leaves on it. But it may also have acted on
// that request, so only one that is safe to repeat is sent again.
bool Relay::on_no_response() {
  if (exchange_.may_resend) {
    exchange_.resent = true;
    send_to(pool_.open(*this));
    return false;
  }
  const net::CloseReason why =
      upstream_->failure.value_or(net::CloseReason{"it closed the connection without a response"});
  return give_up(why.kind == net::CloseReason::Kind::connect_timeout ? 504 : 502, why.text);
}

bool Relay::give_up(int status, std::string_view why) {
  log_upstream_failure(settings(), why);
  const bool may_have_arrived = upstream_->connected || exchange_.resent;
  upstream_.reset();
  client_.on_upstream_failure(
      {status, status == 504
                   ? Error{"gateway_timeout", "The service did not answer in time."}
                   : Error{"bad_gateway", "The service could not be reached, or gave no usable answer."}},
      may_have_arrived);
  return false;
}

void Relay::start_relaying(const http::Head& response) {
  std::string& out = client_.stream().output();
  client_.begin_response(response);
  if (response.status == 101) {
    out += upgrade_headers;
    enter(Stage::tunneling);
  } else {
    const bool open_ended = !upstream_->parser.is_done() && !response.content_length;
    exchange_.chunks_down = open_ended && !head().is_http_10;
    exchange_.half_closed = client_.stream().ended();
    if (exchange_.chunks_down) {
      out += chunked_header;
    } else if (response.content_length && response.status != 204) {
      append_content_length(out, *response.content_length);
    }
    client_.append_connection_header(out, open_ended && !exchange_.chunks_down);
    enter(Stage::relaying);
  }
  out += "\r\n";
}

bool Relay::relay_response() {
  if (client_.stream().unsent() >= max_unsent) {
    client_.stream().flush();
    if (client_.stream().unsent() >= max_unsent) {
      return true;
    }
  }
  std::string_view input = upstream_->stream.input();
  const std::size_t held = input.size();
  std::string& out = client_.stream().output();
  std::string& piece = context_.scratch().body;
  piece.clear();
  const Step step = upstream_->parser.read_body(input, exchange_.chunks_down ? piece : out);
  upstream_->stream.consume(held - input.size());
  append_chunk(out, piece);
  if (held > input.size()) {
    exchange_.stalled_since.reset();
  }
  if (step == Step::done || (upstream_->parser.ends_with_connection() && upstream_->stream.ended())) {
    out += exchange_.chunks_down ? last_chunk : "";
    if (parser().is_done()) {
      pool_.give_back(std::move(upstream_));
    }
    upstream_.reset();
    client_.on_response_read();
    enter(Stage::flushing);
  }
  client_.stream().flush();
  const bool cut_short = upstream_ && (step == Step::failed || upstream_->is_over());
  if (cut_short) {
    log_upstream_failure(settings(), "its response broke off");
    if (!exchange_.chunks_down && !upstream_->parser.head().content_length) {
      client_.stream().abort();
    }
  }
  // Closing is the only way left to tell the client that the response is not whole.
  if (cut_short || (upstream_ && client_.stream().ended() && !exchange_.half_closed)) {
    client_.drop();
    return false;
  }
  return true;
}

void Relay::relay_tunnel() {
  if (exchange_.tunnel.relay(client_.stream(), *upstream_, max_unsent)) {
    exchange_.stalled_since.reset();
  }
  if (exchange_.tunnel.is_over(client_.stream(), *upstream_)) {
    client_.drop();
  }
}

// The app may still be at work for a client that has gone, so a hold stays open until the response ends.
bool Relay::abandon(Settlement* settlement) {
  const bool in_body = exchange_.stage == Stage::relaying;
  if (settlement != nullptr && exchange_.stage != Stage::tunneling) {
    settlement->abandon();
  }
  if (settlement == nullptr || !upstream_ || (!in_body && exchange_.stage != Stage::asking)) {
    upstream_.reset();
    return false;
  }
  if (!parser().is_done()) {
    upstream_->stream.finish();  // Otherwise the app would wait for the rest of the body.
  }
  settlement->follow(std::move(upstream_), in_body, head().method == "HEAD");
  return true;
}

void Relay::tick(Deadline now) {
  const Stage stage = exchange_.stage;
  // A disconnect raises no event behind unread input, or after EOF.
  if (stage != Stage::tunneling && client_.stream().is_broken()) {
    client_.drop();
    return;
  }
  // A slow reader rarely makes the socket writable, so the kernel's queue shows progress.
  const int in_transit = (client_.stream().unsent() > 0 ? client_.stream().in_transit() : 0) +
                         (upstream_ && upstream_->stream.unsent() > 0 ? upstream_->stream.in_transit() : 0);
  if (std::exchange(exchange_.in_transit, in_transit) != in_transit) {
    exchange_.stalled_since.reset();
  }
  const auto stalled = now - exchange_.stalled_since.value_or(now);
  exchange_.stalled_since = now - stalled;
  const bool client_owes = !parser().is_done() && stage == Stage::asking && upstream_->stream.unsent() == 0;
  if (client_owes) {
    if (stalled >= settings().client_timeout) {
      upstream_.reset();
      client_.on_bad_request(body_timeout());
    }
  } else if (stage == Stage::asking) {
    // The connect timeout is doubled, since a name may have two addresses and each gets all of it.
    if (stalled >= (upstream_->connected ? settings().response_timeout : 2 * settings().connect_timeout)) {
      give_up(504, upstream_->connected ? "no response within proxy.response_timeout"
                                        : net::CloseReason::connect_timeout().text);
    }
  } else if (stalled >= (client_.stream().unsent() > 0 || client_.stream().ended() ||
                                 exchange_.tunnel.upstream_has_ended()
                             ? settings().client_timeout
                             : settings().stream_timeout)) {
    client_.drop();
  }
}

}  // namespace penstock::server::proxy
