#include "server/proxy/connection.hpp"

#include <fmt/core.h>

#include <utility>

#include "engine/headers.hpp"
#include "json/write.hpp"
#include "policy/ticket.hpp"
#include "server/http/response.hpp"
#include "server/proxy/heads.hpp"
#include "server/proxy/settlement.hpp"
#include "server/proxy/tunnel.hpp"

namespace penstock::server::proxy {
namespace {

using http::Step;

constexpr std::size_t greatest_idle_buffer = 16 << 10;
constexpr int max_interim_responses = 16;

class ProxyConnection final : public http::Connection, private Upstream::User {
 public:
  ProxyConnection(Site& site, const net::IpAddress& peer, Arrival arrival)
      : http::Connection(site, std::move(arrival), Bodies::streamed), peer_(peer) {
    job_.on_decided = [this] { on_decided(); };
  }

 private:
  enum class Stage : std::uint8_t {
    collecting,  // The body, to search it for fields.
    deciding,
    pacing,
    asking,    // The request is on its way, and the response has not started.
    relaying,  // The response's body.
    flushing,  // Its last bytes.
    tunneling,
  };

  // What is known of the request in hand.
  struct Exchange {
    Stage stage = Stage::collecting;
    net::IpAddress client{};
    bool via_trusted = false;
    bool continued = false;
    bool upgrading = false;
    bool chunks_up = false;
    bool chunks_down = false;
    bool may_resend = false;
    bool resent = false;
    // The client had stopped sending before the response began, and may still read.
    bool half_closed = false;
    Tunnel tunnel{};
    const policy::Route* route = nullptr;
    std::optional<Micros> hold{};
    int interim_responses = 0;
    int in_transit = 0;                       // At the last tick.
    std::optional<Deadline> stalled_since{};  // As first seen by a tick.
  };

  [[nodiscard]] const http::Head& head() const { return parser().head(); }
  [[nodiscard]] const config::Proxy& settings() const { return site().config().server.proxy; }

  [[nodiscard]] identity::Request request() const {
    return {.head = head(),
            .method = head().method,
            .target = head().target,
            .host = head().value("Host"),
            .client = exchange_.client,
            .via_trusted = exchange_.via_trusted};
  }

  void enter(Stage stage) {
    exchange_.stage = stage;
    exchange_.stalled_since.reset();
  }

  void on_request(const http::Head& head, std::string_view /*body*/) override {
    exchange_ = {};
    body_.clear();
    rate_headers_.clear();
    identity::Request origin{.head = head};
    std::optional<http::Fault> fault = check_request(head);
    if (!fault) {
      fault = read_direct(site().policies().client_ip, peer_, origin);
    }
    if (fault) {
      refuse(*fault);
      return;
    }
    exchange_.client = origin.client;
    exchange_.via_trusted = origin.via_trusted;
    // What has come with the head is read now, so that a refusal need not cost the connection.
    if (!parser().is_done() && read_body(body_) == Step::failed) {
      refuse(parser().fault());
    } else if ((!parser().is_done() || !body_.empty()) &&
               needs_body(origin, site().policies(), site().scratch().query)) {
      invite_body();
      collect();
    } else {
      decide(false);
    }
  }

  void invite_body() {
    if (head().expects_continue && !parser().is_done() && !std::exchange(exchange_.continued, true)) {
      client()->output() += http::continue_response;
      client()->flush();
    }
  }

  void collect() {
    if (read_body(body_) == Step::failed) {
      refuse(parser().fault());
    } else if (parser().is_done() || body_.size() > identity::max_searched_body) {
      decide(true);
    } else if (client()->ended()) {
      close();
    }
  }

  void decide(bool with_body) {
    site().bind(job_);
    identity::Request asked = request();
    if (with_body) {
      asked.body = {.bytes = std::string_view(body_).substr(0, identity::max_searched_body),
                    .whole = parser().is_done() && body_.size() <= identity::max_searched_body};
    }
    if (const std::optional<http::Fault> fault =
            write_bill(asked, site().policies(), site().scratch().query, job_.bill)) {
      site().count_bad_request();
      reject(*fault);
      return;
    }
    exchange_.route = site().scratch().query.own_route();
    exchange_.hold = Settlement::length_for(exchange_.route, job_.bill);
    if (std::optional<Error> error = policy::set_hold(job_.bill, exchange_.hold)) {
      reject({400, *std::move(error)});
      return;
    }
    enter(Stage::deciding);
    if (site().worker().decide(job_)) {
      on_decided();
    }
  }

  void on_decided() {
    const engine::Verdict& verdict = job_.verdict;
    append_headers(rate_headers_, verdict, site().policies().headers);
    if (exchange_.hold && verdict.allowed()) {
      settlement_ = &Settlement::open(site(), job_, exchange_.route, *exchange_.hold);
    } else if (exchange_.hold && verdict.degraded) {
      Settlement::open(site(), job_, exchange_.route, *exchange_.hold).cancel();
    }
    if (client() == nullptr || !verdict.allowed()) {
      settle();
      std::string& json = site().scratch().body;
      json.clear();
      json::append_refusal(json, verdict);
      start_response(http_status(verdict.reason)) += rate_headers_;
      rate_headers_.clear();
      finish_response(json);
    } else if (verdict.delay == Micros::zero() || job_.slot() <= Monotonic::now()) {
      forward();
    } else {
      enter(Stage::pacing);
      pacer_ = std::make_unique<net::Timer>(site().loop(), [this] {
        pacer_.reset();
        client()->peer_has_left() ? close() : forward();
      });
      pacer_->start(job_.slot());
      on_progress();
    }
  }

  void settle() {
    if (Settlement* const settlement = std::exchange(settlement_, nullptr)) {
      settlement->finish();
    }
  }

  void forward() {
    invite_body();
    exchange_.upgrading =
        head().method == "GET" && !head().is_http_10 && parser().is_done() && names_websocket(head());
    send_to(site().pool().take(*this));
  }

  // Sends the head, and all that has been read of the body.
  void send_to(std::unique_ptr<Upstream> upstream) {
    upstream_ = std::move(upstream);
    enter(Stage::asking);
    exchange_.may_resend = upstream_->reused && is_idempotent(head().method);
    exchange_.chunks_up = head().chunked && !parser().is_done();
    std::string& out = upstream_->stream.output();
    append_request_head(out, request(), peer_, settings().upstream, job_.policies->client_ip,
                        exchange_.upgrading);
    if (exchange_.chunks_up) {
      out += chunked_header;
    } else if (head().chunked || head().content_length) {
      append_content_length(out, head().content_length.value_or(body_.size()));
    }
    out += "\r\n";
    send_piece(body_);
    pump();
  }

  void send_piece(std::string_view piece) {
    std::string& out = upstream_->stream.output();
    if (exchange_.chunks_up) {
      append_chunk(out, piece);
      out += parser().is_done() ? last_chunk : "";
    } else {
      out += piece;
    }
    upstream_->stream.flush();
  }

  void on_upstream(Upstream& /*upstream*/) override { pump(); }

  void on_progress() override {
    if (exchange_.stage == Stage::collecting) {
      collect();
    } else if (exchange_.stage == Stage::pacing && client()->ended()) {
      close();
    } else if (exchange_.stage >= Stage::asking) {
      pump();
    }
  }

  // Each step returns false if it has ended the exchange, or replaced the upstream.
  void pump() {
    const auto at = [this](Stage stage) { return exchange_.stage == stage; };
    if (((at(Stage::asking) || at(Stage::relaying)) && !relay_request()) ||
        (at(Stage::asking) && !read_response_head()) || (at(Stage::relaying) && !relay_response())) {
      return;
    }
    if (at(Stage::tunneling)) {
      relay_tunnel();
    } else if (at(Stage::flushing) && client()->unsent() == 0) {
      if (body_.capacity() > greatest_idle_buffer) {
        std::string().swap(body_);
      }
      end_exchange();
    }
  }

  bool relay_request() {
    if (parser().is_done() || upstream_->failure || upstream_->stream.unsent() >= max_unsent) {
      return true;
    }
    std::string& piece = site().scratch().body;
    piece.clear();
    const Step step = read_body(piece);
    if (step == Step::failed && exchange_.stage == Stage::asking) {
      upstream_.reset();
      refuse(parser().fault());
      return false;
    }
    if (step == Step::failed || (step == Step::need_more && client()->ended())) {
      close();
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

  bool read_response_head() {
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
          append_response_head(client()->output(), response, {});
          client()->output() += "\r\n";
          client()->flush();
        }
        upstream_->parser.reset();
      }
    }
    return true;
  }

  // The app may close an idle connection just as a request leaves on it. But it may also have acted on
  // that request, so only one that is safe to repeat is sent again.
  bool on_no_response() {
    if (exchange_.may_resend) {
      exchange_.resent = true;
      send_to(site().pool().open(*this));
      return false;
    }
    const std::string why = upstream_->failure.value_or("it closed the connection without a response");
    return give_up(why == net::connect_timed_out ? 504 : 502, why);
  }

  bool give_up(int status, std::string_view why) {
    complain(settings(), why);
    if (settlement_ != nullptr && !upstream_->connected && !exchange_.resent) {
      settlement_->observe_unsent();
    }
    upstream_.reset();
    reject({status, status == 504 ? Error{"gateway_timeout", "The service did not answer in time."}
                                  : Error{"bad_gateway",
                                          "The service could not be reached, or gave no usable answer."}});
    return false;
  }

  void reject(const http::Fault& fault) override {
    settle();
    respond_with(fault.status, fault.error, std::exchange(rate_headers_, {}));
  }

  void start_relaying(const http::Head& response) {
    if (settlement_ != nullptr) {
      settlement_->observe(response);
    }
    std::string& out = client()->output();
    append_response_head(out, response, rate_headers_);
    rate_headers_.clear();
    if (response.status == 101) {
      out += upgrade_headers;
      enter(Stage::tunneling);
    } else {
      const bool open_ended = !upstream_->parser.is_done() && !response.content_length;
      exchange_.chunks_down = open_ended && !head().is_http_10;
      exchange_.half_closed = client()->ended();
      if (exchange_.chunks_down) {
        out += chunked_header;
      } else if (response.content_length && response.status != 204) {
        append_content_length(out, *response.content_length);
      }
      append_persistence(out, open_ended && !exchange_.chunks_down);
      enter(Stage::relaying);
    }
    out += "\r\n";
  }

  bool relay_response() {
    if (client()->unsent() >= max_unsent) {
      client()->flush();
      if (client()->unsent() >= max_unsent) {
        return true;
      }
    }
    std::string_view input = upstream_->stream.input();
    const std::size_t held = input.size();
    std::string& out = client()->output();
    std::string& piece = site().scratch().body;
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
        site().pool().give_back(std::move(upstream_));
      }
      upstream_.reset();
      settle();
      enter(Stage::flushing);
    }
    client()->flush();
    const bool cut_short = upstream_ && (step == Step::failed || upstream_->is_over());
    if (cut_short) {
      complain(settings(), "its response broke off");
      if (!exchange_.chunks_down && !upstream_->parser.head().content_length) {
        client()->abort();
      }
    }
    // Closing is the only way left to tell the client that the response is not whole.
    if (cut_short || (upstream_ && client()->ended() && !exchange_.half_closed)) {
      close();
      return false;
    }
    return true;
  }

  void relay_tunnel() {
    if (exchange_.tunnel.relay(*client(), *upstream_, max_unsent)) {
      exchange_.stalled_since.reset();
    }
    if (exchange_.tunnel.is_over(*client(), *upstream_)) {
      close();
    }
  }

  void on_abandoned() override {
    if (exchange_.stage != Stage::deciding) {
      pacer_.reset();
      if (settlement_ != nullptr) {
        leave_settlement();
      }
      upstream_.reset();
      end_exchange();
    }
  }

  // The app may still be at work for a client that has gone, so the slot is kept until it ends.
  void leave_settlement() {
    const bool in_body = exchange_.stage == Stage::relaying;
    if (exchange_.stage != Stage::tunneling) {
      settlement_->abandon();
    }
    if (upstream_ && (in_body || exchange_.stage == Stage::asking)) {
      if (!parser().is_done()) {
        upstream_->stream.finish();  // Or it would wait for the rest of the body.
      }
      std::exchange(settlement_, nullptr)->follow(std::move(upstream_), in_body, head().method == "HEAD");
    }
    settle();
  }

  void on_tick(Deadline now) override {
    const Stage stage = exchange_.stage;
    // Behind unread input, or after its end, the client's going raises no event.
    if (stage != Stage::deciding &&
        (stage == Stage::pacing ? client()->peer_has_left()
                                : stage != Stage::tunneling && client()->is_broken())) {
      close();
      return;
    }
    if (stage == Stage::deciding || stage == Stage::pacing) {
      return;
    }
    // A socket takes more only once much of its buffer is free, which a slow reader is long in doing.
    const int in_transit = (client()->unsent() > 0 ? client()->in_transit() : 0) +
                           (upstream_ && upstream_->stream.unsent() > 0 ? upstream_->stream.in_transit() : 0);
    if (std::exchange(exchange_.in_transit, in_transit) != in_transit) {
      exchange_.stalled_since.reset();
    }
    const auto stalled = now - exchange_.stalled_since.value_or(now);
    exchange_.stalled_since = now - stalled;
    const bool client_owes =
        !parser().is_done() &&
        (stage == Stage::collecting || (stage == Stage::asking && upstream_->stream.unsent() == 0));
    if (client_owes) {
      if (stalled >= settings().client_timeout) {
        upstream_.reset();
        refuse({408, {"timeout", "the body did not arrive in time; send it faster"}});
      }
    } else if (stage == Stage::asking) {
      // Twice, since a name may have two addresses and each gets the whole timeout.
      if (stalled >= (upstream_->connected ? settings().response_timeout : 2 * settings().connect_timeout)) {
        give_up(504,
                upstream_->connected ? "no response within proxy.response_timeout" : net::connect_timed_out);
      }
    } else if (stalled >=
               (client()->unsent() > 0 || client()->ended() || exchange_.tunnel.upstream_has_ended()
                    ? settings().client_timeout
                    : settings().stream_timeout)) {
      close();
    }
  }

  net::IpAddress peer_;
  Exchange exchange_;
  engine::Job job_;
  std::string body_;  // The start of the request's body, while it may have to be sent again.
  std::string rate_headers_;
  std::unique_ptr<net::Timer> pacer_;
  std::unique_ptr<Upstream> upstream_;
  Settlement* settlement_ = nullptr;  // While the request has a hold. The site owns it.
};

}  // namespace

std::unique_ptr<Connection> make_connection(Site& site, Arrival arrival) {
  const net::IpAddress peer = arrival.peer.value_or(net::IpAddress::loopback());
  return std::make_unique<ProxyConnection>(site, peer, std::move(arrival));
}

}  // namespace penstock::server::proxy
