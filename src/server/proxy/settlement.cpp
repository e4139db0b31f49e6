#include "server/proxy/settlement.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "policy/ticket.hpp"

namespace penstock::server::proxy {
namespace {

// A settle happens once however often it is sent, so a store that is briefly away is asked again.
constexpr int max_tries = 5;
constexpr Micros retry_interval = std::chrono::seconds{1};

void warn_of_short_hold() {
  static log::Pace pace;
  if (pace.due(std::chrono::minutes{1})) {
    log::warn(
        "a request outlasted its hold, so its slot was freed early and its first cost stands; raise the "
        "route's hold");
  }
}

}  // namespace

std::optional<Micros> Settlement::length_for(const policy::Route* route, const store::Bill& bill) {
  const bool counts_slots = std::ranges::any_of(bill.charges, [](const store::Charge& charge) {
    return charge.rule.algorithm == algorithms::Algorithm::concurrency;
  });
  if (!counts_slots && (route == nullptr || !route->settles() || bill.charges.empty())) {
    return std::nullopt;
  }
  return route != nullptr ? route->hold : policy::default_hold;
}

Settlement::Settlement(Site& site, const engine::Job& admitted, const policy::Route* route, Micros length)
    : Connection(site), route_(route), ends_(Monotonic::now() + length) {
  job_.policies = admitted.policies;
  // From the ticket, since a charge that was counted locally has had its numbers divided.
  policy::read_ticket(admitted.bill.ticket, std::nullopt, job_.bill);
  auto own = job_.bill.charges.begin();
  for (const store::Charge& charge : admitted.bill.charges) {
    if (charge.rule.algorithm != algorithms::Algorithm::block && own != job_.bill.charges.end()) {
      own->from_always = charge.from_always;
      own++->from_other_route = charge.from_other_route;
    }
  }
  job_.on_decided = [this] {
    if (Monotonic::now() >= ends_) {
      warn_of_short_hold();
    }
    if (job_.bill.failure == store::Failure::none || tries_ == max_tries || this->site().draining()) {
      release();
    } else {
      retry_at_ = Monotonic::now() + retry_interval;
    }
  };
}

Settlement& Settlement::open(Site& site, const engine::Job& admitted, const policy::Route* route,
                             Micros length) {
  std::unique_ptr<Settlement> settlement(new Settlement(site, admitted, route, length));
  Settlement& opened = *settlement;
  site.adopt_chore(std::move(settlement));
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
  for (store::Charge& charge : job_.bill.charges) {
    // A route's terms say nothing of `always`, which must go on counting requests.
    if (!charge.from_always) {
      charge.true_cost = waived_ ? 0 : reported_cost_.value_or(charge.cost);
      charge.true_cost = charge.fixed_cost && !waived_ ? charge.cost : charge.true_cost;
    }
    if (abandoned_ || charge.from_other_route) {
      charge.true_cost = std::max(charge.true_cost, charge.cost);
    }
  }
  send();
}

void Settlement::cancel() {
  for (store::Charge& charge : job_.bill.charges) {
    charge.true_cost = 0;
  }
  tries_ = max_tries - 1;
  send();
}

void Settlement::send() {
  ++tries_;
  retry_at_.reset();
  job_.bill.failure = store::Failure::none;
  if (site().worker().amend(job_)) {
    job_.on_decided();
  }
}

void Settlement::follow(std::unique_ptr<Upstream> upstream, bool in_body, bool bodiless) {
  upstream_ = std::move(upstream);
  upstream_->user = this;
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
    site().scratch().body.clear();
    step = upstream.parser.read_body(input, site().scratch().body);
  }
  upstream.stream.consume(held - input.size());
  if (step != http::Step::need_more || upstream.is_over()) {
    finish();
  }
}

void Settlement::tick(Deadline now) {
  if (upstream_ && now >= ends_) {
    finish();
  } else if (retry_at_ && (now >= *retry_at_ || site().draining())) {
    send();
  }
}

}  // namespace penstock::server::proxy
