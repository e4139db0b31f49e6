#include "server/http/connection.hpp"

#include <utility>

#include "json/write.hpp"
#include "server/http/response.hpp"

namespace penstock::server::http {
namespace {

using namespace std::chrono_literals;

// A client that sends requests and reads no answers is served no further than this.
constexpr std::size_t max_unsent = 64 << 10;
constexpr std::size_t greatest_idle_body = 16 << 10;

// Closing on unread input would reset the connection, and could cost the client its last answer.
constexpr Micros linger = 1s;
constexpr Micros longest_linger = 30s;  // While more keeps coming.
// A request may be on its way when the drain starts.
constexpr Micros idle_grace = 200ms;

Fault body_too_large() { return {413, {"too_large", "the body is over 256 KiB; send a smaller one"}}; }

}  // namespace

Connection::Connection(Site& site, Arrival arrival, Bodies bodies)
    : server::Connection(site),
      stream_(std::make_unique<net::Stream>(site.loop(), static_cast<Events&>(*this),
                                            std::move(arrival.socket), arrival.tls, max_head_bytes)),
      over_capacity_(arrival.over_capacity),
      bodies_(bodies) {}

void Connection::enter(Phase phase) {
  phase_ = phase;
  since_.reset();
}

void Connection::close() {
  stream_.reset();
  if (phase_ == Phase::answering) {
    on_abandoned();
  } else if (phase_ != Phase::closed) {
    phase_ = Phase::closed;
    release();
  }
}

void Connection::on_close(std::string_view /*why*/) { close(); }
void Connection::on_drained() { serve(); }
void Connection::on_input() { serve(); }

void Connection::serve() {
  if (phase_ == Phase::answering) {
    on_progress();
    return;
  }
  serving_ = true;
  while (phase_ <= Phase::body && stream_->unsent() < max_unsent) {
    std::string_view input = stream_->input();
    const std::size_t held = input.size();
    const bool complete = read_request(input);
    stream_->consume(held - input.size());
    if (!complete) {
      if (stream_->ended() && phase_ <= Phase::body) {
        enter(Phase::closing);
      }
      break;
    }
    enter(Phase::answering);
    on_request(parser_.head(), body_);
  }
  serving_ = false;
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

// Returns whether a head has been read that can be served.
bool Connection::read_head(std::string_view& input) {
  // Some clients send a line break after a body. It starts no request, and so no timeout.
  while (phase_ == Phase::idle && input.starts_with("\r\n")) {
    input.remove_prefix(2);
  }
  if (input.empty() || input == "\r") {
    return false;
  }
  if (phase_ == Phase::idle) {
    enter(Phase::head);
  }
  const Step step = parser_.read_head(input);
  if (step == Step::failed) {
    refuse(parser_.fault());
  } else if (step == Step::done && over_capacity_) {
    last_response_ = true;
    respond_with(
        429, {"too_many_connections", "the server has server.max_connections open; close some, or raise it"},
        "Retry-After: 1\r\n");
    return false;
  }
  return step == Step::done;
}

// Returns whether the request can be handed on.
bool Connection::read_request(std::string_view& input) {
  if (phase_ != Phase::body) {
    if (!read_head(input)) {
      return false;
    }
    if (bodies_ == Bodies::streamed || parser_.is_done()) {
      return true;
    }
    if (parser_.head().content_length > max_body_bytes) {
      refuse(body_too_large());
      return false;
    }
    if (parser_.head().expects_continue && input.empty()) {
      stream_->output() += continue_response;
    }
    phase_ = Phase::body;  // One timeout covers the head and the body.
  }
  const Step step = parser_.read_body(input, body_);
  if (step == Step::failed || body_.size() > max_body_bytes) {
    refuse(step == Step::failed ? parser_.fault() : body_too_large());
    return false;
  }
  return step == Step::done;
}

Step Connection::read_body(std::string& out) {
  std::string_view input = stream_->input();
  const std::size_t held = input.size();
  const Step step = parser_.read_body(input, out);
  stream_->consume(held - input.size());
  return step;
}

void Connection::refuse(const Fault& fault) {
  last_response_ = true;
  reject(fault);
}

std::string& Connection::start_response(int status) {
  // With the client gone, the answer is written to where it will be forgotten.
  std::string& out = stream_ ? stream_->output() : body_;
  append_status(out, status);
  return out;
}

void Connection::respond_with(int status, const Error& error, std::string_view header_lines) {
  start_response(status) += header_lines;
  std::string json;
  json::append_error(json, error);
  finish_response(json);
}

void Connection::append_persistence(std::string& out, bool must_close) {
  const Head& head = parser_.head();
  // With part of a body unread, the next request could not be found.
  last_response_ = last_response_ || must_close || !head.keep_alive || !parser_.is_done() ||
                   (site().draining() && stream_->input().empty());
  if (last_response_) {
    out += "Connection: close\r\n";
  } else if (head.is_http_10) {
    out += "Connection: keep-alive\r\n";
  }
}

void Connection::finish_response(std::string_view json) {
  if (stream_) {
    std::string& out = stream_->output();
    append_persistence(out, false);
    if (json.empty()) {
      out += "Content-Length: 0\r\n\r\n";
    } else {
      out += "Content-Type: application/json\r\nContent-Length: ";
      append_number(out, static_cast<std::int64_t>(json.size() + 1));
      out += "\r\n\r\n";
      if (parser_.head().method != "HEAD") {
        out += json;
        out += '\n';
      }
    }
  }
  end_exchange();
}

void Connection::end_exchange() {
  if (!stream_) {
    phase_ = Phase::closing;
    close();
    return;
  }
  parser_.reset();
  body_.clear();
  if (body_.capacity() > greatest_idle_body) {
    body_.shrink_to_fit();
  }
  enter(last_response_ ? Phase::closing : Phase::idle);
  if (!serving_) {
    serve();
  }
}

void Connection::tick(Deadline now) {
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
    if (lasted >= (site().draining() ? idle_grace : linger) && (!still_sending || lasted >= longest_linger)) {
      close();
    }
  } else if (phase_ == Phase::idle) {
    if (lasted >= limits.idle_timeout || (site().draining() && now - site().draining_since() >= idle_grace)) {
      close();
    }
  } else if (lasted >= limits.request_timeout) {
    refuse({408, {"timeout", "the request did not arrive within server.request_timeout; send it faster"}});
  }
}

}  // namespace penstock::server::http
