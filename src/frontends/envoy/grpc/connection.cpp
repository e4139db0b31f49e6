#include "frontends/envoy/grpc/connection.hpp"

#include <algorithm>
#include <list>
#include <utility>

#include "base/crypto.hpp"
#include "base/text.hpp"
#include "frontends/envoy/exchange.hpp"
#include "frontends/envoy/grpc/session.hpp"
#include "server/client_connection.hpp"

namespace penstock::server::grpc {
namespace {

using Format = envoy::Exchange::Format;

constexpr std::size_t input_limit = 64 << 10;
constexpr std::size_t max_buffered_bytes = 2 << 20;  // Of all the requests that are still arriving.
constexpr std::size_t max_spare_calls = 64;
constexpr std::size_t max_idle_buffer_bytes = 4 << 10;
constexpr Micros max_watch_time = std::chrono::hours{1};
constexpr Micros reset_allowance_interval = std::chrono::seconds{1};

enum class Method : std::uint8_t { unknown, should_rate_limit, check_health, watch_health };

Method method_at(std::string_view path) {
  if (path == "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit") {
    return Method::should_rate_limit;
  }
  if (path == "/grpc.health.v1.Health/Check") {
    return Method::check_health;
  }
  return path == "/grpc.health.v1.Health/Watch" ? Method::watch_health : Method::unknown;
}

bool is_grpc(std::string_view content_type) {
  const std::string_view type = take_until(content_type, ';');
  return type == "application/grpc" || type == "application/grpc+proto";
}

class GrpcConnection final : public ClientConnection, private Session::Events {
 public:
  GrpcConnection(ThreadContext& context, envoy::Scratch& scratch, AcceptedSocket accepted)
      : ClientConnection(context, std::move(accepted), input_limit),
        scratch_(scratch),
        session_(*this),
        serve_timer_(context.loop(), [this] { serve(); }) {
    serve_timer_.soon();
  }

 private:
  enum class Stage : std::uint8_t { receiving, deciding, answered };

  // What a call's headers said, and the stage that the call has reached.
  struct Progress {
    Method method = Method::unknown;
    Stage stage = Stage::receiving;
    bool is_post = false;
    bool is_grpc = false;
    bool has_token = false;
    bool bad_timeout = false;
    bool closed = false;  // A closed call is kept until the store has answered.
    std::optional<Deadline> answer_by{};
    std::optional<Deadline> expires_at{};
    std::optional<Deadline> since{};  // When a tick first saw the call in this stage.
  };

  struct Call : Stream {
    explicit Call(GrpcConnection& owner)
        : exchange(owner.context(), owner.scratch_, [&owner, this] { owner.on_decided(*this); }) {}

    Progress progress;
    std::string body;
    envoy::Exchange exchange;
    std::list<Call>::iterator position;
  };

  static Call& call_of(Stream& stream) { return static_cast<Call&>(stream); }

  void serve() override {
    if (client() != nullptr && !session_ended_) {
      handle_shutdown();
      if (client()->unsent() < max_unsent) {
        session_.receive(client()->input());
        client()->consume(client()->input().size());
      }
      if (context().draining() && Monotonic::now() - context().draining_since() >= drain_grace) {
        end_session();
      }
      send();
      const auto is_deciding = [](const Call& call) { return call.progress.stage == Stage::deciding; };
      session_ended_ = session_.is_over() || (client()->ended() && client()->input().empty() &&
                                              std::ranges::none_of(calls_, is_deciding));
    }
    update_phase();
  }

  void send() {
    for (bool more = true; more && client()->unsent() < max_unsent;) {
      const std::size_t before = client()->unsent();
      session_.send(client()->output(), max_unsent);
      more = client()->unsent() - before >= max_unsent;
      client()->flush();
    }
  }

  // The connection must outlive its calls in the store.
  void update_phase() {
    for (auto next = calls_.begin(); session_ended_ && next != calls_.end();) {
      on_closed(*next++);
    }
    if (phase() >= Phase::closing) {
      flush();
    } else if (!calls_.empty()) {
      enter(Phase::answering);
    } else if (session_ended_) {
      enter(Phase::closing);
      client() != nullptr ? flush() : close();
    } else if (std::exchange(active_, false) || phase() != Phase::idle) {
      enter(Phase::idle);
    }
  }

  void handle_shutdown() {
    if (!context().shutting_down()) {
      return;
    }
    if (context().draining() && !std::exchange(announced_, true)) {
      session_.announce_end();
    }
    for (Call& call : calls_) {
      if (call.streaming) {
        append_health(call.response, Health::not_serving);
        end_watch(call);
      }
    }
  }

  void end_session() {
    if (!std::exchange(ending_, true)) {
      session_.end();
    }
  }

  void end_watch(Call& call) {
    call.streaming = false;
    call.progress.since.reset();
    session_.resume(call);
  }

  Stream* on_begin() override {
    if (ending_ || calls_.size() >= 2 * max_streams) {
      return nullptr;
    }
    if (spare_.empty()) {
      spare_.emplace_back(*this);
      spare_.front().position = spare_.begin();
    }
    Call& call = spare_.front();
    calls_.splice(calls_.end(), spare_, call.position);
    call.progress = {};
    call.response.clear();
    call.sent = 0;
    call.streaming = false;
    active_ = true;
    return &call;
  }

  void on_header(Stream& stream, std::string_view name, std::string_view value) override {
    Progress& progress = call_of(stream).progress;
    if (name == ":path") {
      progress.method = method_at(value);
    } else if (name == ":method") {
      progress.is_post = value == "POST";
    } else if (name == "content-type") {
      progress.is_grpc = is_grpc(value);
    } else if (name == "x-penstock-token") {
      progress.has_token = equal_secrets(listener().token, value);
    } else if (name == "grpc-timeout") {
      const std::optional<Micros> timeout = parse_timeout(value);
      progress.bad_timeout = !timeout;
      // A quarter of the timeout is left for the network.
      progress.answer_by = Monotonic::now() + timeout.value_or(Micros::zero()) * 3 / 4;
      progress.expires_at = Monotonic::now() + timeout.value_or(Micros::zero());
    }
  }

  void on_head(Stream& stream) override {
    Call& call = call_of(stream);
    const Progress& progress = call.progress;
    if (over_capacity()) {
      fail(call, {Code::unavailable, std::string(too_many_connections)});
      end_session();
    } else if (!progress.is_post) {
      fail(call, {Code::internal, "this port serves gRPC; use POST"}, 405);
    } else if (!progress.is_grpc) {
      fail(call, {Code::internal, "this port serves gRPC; send content-type: application/grpc"}, 415);
    } else if (progress.method == Method::unknown) {
      fail(call, {Code::unimplemented,
                  "there is no such method; use envoy.service.ratelimit.v3.RateLimitService "
                  "or grpc.health.v1.Health"});
    } else if (progress.method == Method::should_rate_limit && !progress.has_token &&
               !listener().token.empty()) {
      fail(call, {Code::unauthenticated, "the token is missing or wrong; send it in x-penstock-token"});
    } else if (progress.bad_timeout) {
      fail(call, {Code::internal, "grpc-timeout is malformed; send up to 8 digits and a unit"});
    }
  }

  void on_data(Stream& stream, std::string_view bytes) override {
    Call& call = call_of(stream);
    if (call.progress.stage != Stage::receiving) {
      return;
    }
    call.body += bytes;
    buffered_ += bytes.size();
    if (const std::optional<Status> error = check_body(call.body, false)) {
      fail(call, *error);
    } else if (buffered_ > max_buffered_bytes) {
      fail(call, {Code::resource_exhausted, "over 2 MiB of requests are unfinished on this connection"});
    }
  }

  void on_end(Stream& stream) override {
    Call& call = call_of(stream);
    if (call.progress.stage != Stage::receiving) {
      return;
    }
    if (const std::optional<Status> error = check_body(call.body, true)) {
      fail(call, *error);
    } else if (call.progress.method == Method::should_rate_limit) {
      decide(call, std::string_view(call.body).substr(prefix_bytes));
    } else {
      answer_health(call, std::string_view(call.body).substr(prefix_bytes));
    }
    drop_body(call);
  }

  void decide(Call& call, std::string_view message) {
    if (call.progress.expires_at && Monotonic::now() >= *call.progress.expires_at) {
      fail(call, {Code::deadline_exceeded, "the deadline passed before the request had arrived"});
    } else if (const std::optional<Error> error = call.exchange.read(message, Format::protobuf)) {
      fail(call, {Code::invalid_argument, error->message});
    } else {
      call.progress.stage = Stage::deciding;
      if (call.exchange.decide(call.progress.answer_by)) {
        answer(call);
      }
    }
  }

  void on_decided(Call& call) {
    if (call.progress.closed) {
      call.progress.stage = Stage::answered;
      on_closed(call);
    } else {
      answer(call);
    }
    serve_timer_.soon();  // Answers from one store reply share a write.
  }

  void answer(Call& call) {
    const std::size_t start = begin_message(call.response);
    call.exchange.append_answer(call.response, Format::protobuf);
    end_message(call.response, start);
    respond(call);
  }

  void answer_health(Call& call, std::string_view message) {
    const std::optional<Health> health = health_for(message, context().shutting_down());
    const bool watches = call.progress.method == Method::watch_health;
    if (!health) {
      fail(call, {Code::invalid_argument, "the message is not a HealthCheckRequest"});
    } else if (health == Health::service_unknown && !watches) {
      fail(call, {Code::not_found, "there is no such service; ask for 'ratelimit', or for none"});
    } else {
      append_health(call.response, *health);
      call.streaming = watches && !context().shutting_down();
      respond(call);
    }
  }

  void respond(Call& call) {
    call.progress.stage = Stage::answered;
    call.progress.since.reset();
    session_.respond(call);
  }

  void fail(Call& call, const Status& status, int http_status = 200) {
    call.progress.stage = Stage::answered;
    call.progress.since.reset();
    session_.fail(call, status, http_status);
    if (call.progress.method == Method::should_rate_limit) {
      context().count_bad_request();
    }
    drop_body(call);
  }

  void drop_body(Call& call) {
    buffered_ -= call.body.size();
    call.body.clear();
    if (call.body.capacity() > max_idle_buffer_bytes) {
      call.body.shrink_to_fit();
    }
  }

  // A spare call is destroyed only from a tick, since this may run within its own callback.
  void on_closed(Stream& stream) override {
    Call& call = call_of(stream);
    call.progress.closed = true;
    if (call.progress.stage != Stage::deciding) {
      drop_body(call);
      spare_.splice(spare_.begin(), calls_, call.position);
    }
  }

  void on_tick(Deadline now) override {
    const Micros timeout = context().config().server.request_timeout;
    if (client() == nullptr || session_ended_) {
      return;
    }
    stalled_since_ = client()->unsent() > 0 ? std::min(stalled_since_, now) : Deadline::max();
    if (stalled_since_ <= now - timeout) {
      close();
      return;
    }
    for (Call& call : calls_) {
      const auto elapsed = now - call.progress.since.value_or(now);
      call.progress.since = now - elapsed;
      if (call.progress.stage == Stage::deciding || elapsed < (call.streaming ? max_watch_time : timeout)) {
        continue;
      }
      if (call.progress.stage == Stage::receiving) {
        fail(call, {Code::deadline_exceeded, "the request did not arrive within server.request_timeout"});
      } else if (call.streaming) {
        end_watch(call);
      } else {
        call.progress.since = now;
        session_.cancel(call);
      }
    }
    serve();
  }

  void tick(Deadline now) override {
    if (now - resets_cleared_at_ >= reset_allowance_interval) {
      resets_cleared_at_ = now;
      session_.clear_reset_count();
      while (spare_.size() > max_spare_calls) {
        spare_.pop_back();
      }
    }
    if (client() == nullptr || client()->unsent() == 0) {
      stalled_since_ = Deadline::max();
    }
    if (context().shutting_down() && !announced_) {
      serve_timer_.soon();
    }
    ClientConnection::tick(now);
  }

  void on_abandoned() override {
    session_ended_ = true;
    update_phase();
  }

  void on_late() override { on_idle(); }

  void on_idle() override {
    end_session();
    send();
    session_ended_ = true;
    update_phase();
  }

  std::list<Call> calls_;
  std::list<Call> spare_;
  envoy::Scratch& scratch_;
  Session session_;
  net::Timer serve_timer_;
  std::size_t buffered_ = 0;
  Deadline stalled_since_ = Deadline::max();
  Deadline resets_cleared_at_;
  bool active_ = false;  // A call has begun since the phase was last chosen.
  bool announced_ = false;
  bool ending_ = false;
  bool session_ended_ = false;
};

}  // namespace

Result<std::unique_ptr<Frontend>> make_frontend(ThreadContext& context, ConnectionList& /*connections*/) {
  return SimpleFrontend<GrpcConnection, envoy::Scratch>::make(context);
}

}  // namespace penstock::server::grpc
