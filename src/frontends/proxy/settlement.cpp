#include "frontends/proxy/settlement.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace penstock::server::proxy {
namespace {

// A settle is idempotent, so it is retried through a brief outage.
constexpr int max_tries = 5;
constexpr std::size_t max_waiting = 8192;
constexpr Micros retry_interval = std::chrono::seconds{1};

}  // namespace

std::optional<Micros> Settlement::length_for(const policy::Route* route,
                                             const store::Transaction& transaction) {
  const bool has_concurrency_limit = std::ranges::any_of(
      transaction.limits, [](const store::LimitRequest& limit) { return !of(limit.rule).is_rate(); });
  if (!has_concurrency_limit && (route == nullptr || !route->settles() || transaction.limits.empty())) {
    return std::nullopt;
  }
  return route != nullptr ? route->hold : policy::default_hold;
}

Settlement::Settlement(ThreadContext& context, ConnectionList& tasks, const engine::Job& admitted,
                       const policy::Route* route, Micros length)
    : context_(context), tasks_(tasks), route_(route), expires_at_(Monotonic::now() + length) {
  job_.start(admitted.policies()) = admitted.transaction();
  job_.transaction().operation = store::Settle{};
  job_.on_done = [this] { on_settled(); };
}

void Settlement::on_settled() {
  if (static log::RateLimit log_limit;
      Monotonic::now() >= expires_at_ && log_limit.due(std::chrono::minutes{1})) {
    log::warn(
        "a request outlasted its hold, so its slot was freed early and its first cost stands; raise the "
        "route's hold");
  }
  // Settles that wait for another try are bounded, as connections are.
  const bool has_room = tasks_.size() < max_waiting + 2 * context_.config().server.max_connections;
  if (job_.failed() && tries_ < max_tries && has_room && !context_.draining()) {
    retry_at_ = Monotonic::now() + retry_interval;
    return;
  }
  if (static log::RateLimit log_limit; job_.failed() && log_limit.due(std::chrono::minutes{1})) {
    log::warn("the store did not confirm a settle of the proxy's, so that hold is left to run out");
  }
  release();
}

Settlement& Settlement::open(ThreadContext& context, ConnectionList& tasks, const engine::Job& admitted,
                             const policy::Route* route, Micros length) {
  std::unique_ptr<Settlement> settlement(new Settlement(context, tasks, admitted, route, length));
  Settlement& opened = *settlement;
  tasks.add_task(std::move(settlement));
  return opened;
}

void Settlement::observe(const http::Head& response) {
  if (route_ == nullptr) {
    return;
  }
  waived_ = !route_->counted_statuses.empty() &&
            std::ranges::find(route_->counted_statuses, response.status) == route_->counted_statuses.end();
  if (const std::optional<std::int64_t> cost = parse_digits(response.value(route_->cost_header));
      cost && !route_->cost_header.empty()) {
    reported_cost_ = std::min(*cost, algorithms::max_count);
  }
}

void Settlement::observe_unsent() { waived_ = route_ != nullptr && route_->settles(); }

void Settlement::finish() {
  upstream_.reset();
  for (store::LimitRequest& limit : job_.transaction().limits) {
    limit.true_cost = limit.cost;
    // A route's terms say nothing of `always`, which must go on counting requests.
    if (!limit.cost_source.from_always) {
      limit.true_cost = waived_ ? 0 : reported_cost_.value_or(limit.cost);
      limit.true_cost = limit.cost_source.is_fixed && !waived_ ? limit.cost : limit.true_cost;
    }
    if (abandoned_ || limit.cost_source.from_other_route) {
      limit.true_cost = std::max(limit.true_cost, limit.cost);
    }
  }
  send();
}

void Settlement::cancel() {
  for (store::LimitRequest& limit : job_.transaction().limits) {
    limit.true_cost = 0;
  }
  tries_ = max_tries - 1;
  send();
}

void Settlement::send() {
  ++tries_;
  retry_at_.reset();
  if (context_.worker().run(job_)) {
    on_settled();
  }
}

void Settlement::follow(std::unique_ptr<Upstream> upstream, bool in_body, bool bodiless) {
  upstream_ = std::move(upstream);
  upstream_->user = this;
  count_as_connection();
  in_body_ = in_body;
  bodiless_ = bodiless;
  on_upstream(*upstream_);
}

void Settlement::on_upstream(Upstream& upstream) {
  std::string_view input = upstream.stream.input();
  const std::size_t held = input.size();
  http::Step step = http::Step::done;
  while (!in_body_ && (step = upstream.parser.read_head(input, bodiless_)) == http::Step::done) {
    in_body_ = upstream.parser.head().status >= 200 || upstream.parser.head().status == 101;
    if (in_body_) {
      observe(upstream.parser.head());
    } else {
      upstream.parser.reset();
    }
  }
  if (in_body_) {
    context_.scratch().body.clear();
    step = upstream.parser.read_body(input, context_.scratch().body);
  }
  upstream.stream.consume(held - input.size());
  if (step != http::Step::need_more || upstream.is_over()) {
    finish();
  }
}

void Settlement::tick(Deadline now) {
  if (upstream_ && now >= expires_at_) {
    finish();
  } else if (retry_at_ && (now >= *retry_at_ || context_.draining())) {
    send();
  }
}

}  // namespace penstock::server::proxy
