#include "server/envoy/exchange.hpp"

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "base/text.hpp"
#include "engine/headers.hpp"
#include "json/write.hpp"
#include "server/envoy/rate_limit.pb.h"

namespace penstock::server::envoy {
namespace {

using Line = engine::Verdict::Line;
using Status = RateLimitResponse::DescriptorStatus;

constexpr std::size_t greatest_idle_request = 16 << 10;

std::uint32_t narrowed(std::int64_t count) {
  return static_cast<std::uint32_t>(std::min<std::int64_t>(count, UINT32_MAX));
}

Unit unit_of(const algorithms::Rule& rule) {
  constexpr Micros calendar_slack = std::chrono::days{1};
  const auto* const found = std::ranges::find_if(policy::envoy_units, [&](const policy::EnvoyUnit& unit) {
    return unit.length == rule.window || (rule.calendar && unit.length > std::chrono::weeks{1} &&
                                          std::chrono::abs(unit.length - rule.window) <= calendar_slack);
  });
  return found == policy::envoy_units.end() ? UNKNOWN
                                            : static_cast<Unit>(found - policy::envoy_units.begin() + 1);
}

// Envoy shows this as the time to wait, so a refusal gives its own wait.
Micros until_reset(const Line& line) {
  const auto* const window = std::get_if<algorithms::WindowState>(&line.charge->seen);
  return std::max(window != nullptr ? window->ends_at - window->at : line.standing.reset_after,
                  line.wait.value_or(Micros::zero()));
}

// Fields that are zero stay unset, as proto3 would leave them.
void write_status(const Part& part, const engine::Job& job, Status& status) {
  const std::vector<store::Charge>& charges = job.bill.charges;
  const Line* binding = nullptr;
  for (const Line& line : job.verdict.lines) {
    if (part.charges[static_cast<std::size_t>(line.charge - charges.data())] &&
        (binding == nullptr || line.binds_harder_than(*binding))) {
      binding = &line;
    }
  }
  bool over = binding != nullptr && !binding->admits();
  for (std::size_t i = 0; i < charges.size() && job.verdict.degraded; ++i) {
    over =
        over ||
        (part.charges[i] && !charges[i].counted &&
         (charges[i].on_store_error == store::FailureMode::deny || charges[i].barred_for > Micros::zero()));
  }
  status.set_code(over && part.refuses ? RateLimitResponse::OVER_LIMIT : RateLimitResponse::OK);
  if (part.limit != nullptr && !part.limit->rule) {
    status.set_limit_remaining(UINT32_MAX);
  }
  if (binding == nullptr) {
    return;
  }
  const algorithms::Rule& rule = binding->charge->rule;
  RateLimit& limit = *status.mutable_current_limit();
  if (rule.count > 0) {
    limit.set_requests_per_unit(narrowed(rule.count));
  }
  if (const Unit unit = unit_of(rule); unit != UNKNOWN) {
    limit.set_unit(unit);
  }
  const std::string_view name = part.limit != nullptr ? part.limit->name : binding->charge->name;
  if (!name.empty() && name != override_name) {
    limit.set_name(name.data(), name.size());
  }
  if (binding->standing.remaining > 0) {
    status.set_limit_remaining(narrowed(binding->standing.remaining));
  }
  status.mutable_duration_until_reset()->set_seconds(ceil_seconds(until_reset(*binding)));
}

}  // namespace

Exchange::Exchange(Site& site, std::function<void()> on_decided)
    : site_(site), on_decided_(std::move(on_decided)) {
  credit_.on_decided = [this] {
    if (charge()) {
      on_decided_();
    }
  };
  job_.on_decided = [this] {
    if (pace()) {
      on_decided_();
    }
  };
}

std::optional<Error> Exchange::read(std::string_view request, Format format) {
  // A message keeps the room of all that it has held, so a large one gets its own.
  thread_local RateLimitRequest usual;
  std::optional<RateLimitRequest> large;
  RateLimitRequest& message = request.size() > greatest_idle_request ? large.emplace() : usual;
  if (format == Format::json) {
    message.Clear();
    const auto status =
        google::protobuf::util::JsonStringToMessage({request.data(), request.size()}, &message);
    if (!status.ok()) {
      return Error{"bad_json",
                   "the body is not a RateLimitRequest: " + printable(status.message().as_string(), 200)};
    }
  } else if (!message.ParseFromArray(request.data(), static_cast<int>(request.size()))) {
    return Error{"bad_request", "the message is not a RateLimitRequest"};
  }
  site_.bind(job_);
  return plan(message, *job_.policies, site_.scratch().query, job_.bill, credit_.bill, parts_);
}

bool Exchange::decide(std::optional<Deadline> deadline) {
  job_.bill.answer_by = credit_.bill.answer_by = deadline;
  job_.bill.max_delay = site_.config().server.gateway_max_delay;
  if (deadline && job_.bill.max_delay > Micros::zero()) {
    // The delay runs from the store's decision, which may take half the time.
    const Micros half = std::chrono::floor<Micros>(*deadline - Monotonic::now()) / 2;
    job_.bill.max_delay = std::clamp(half, Micros::zero(), *job_.bill.max_delay);
  }
  return (credit_.bill.charges.empty() || site_.worker().amend(credit_)) && charge();
}

bool Exchange::charge() { return site_.worker().decide(job_) && pace(); }

bool Exchange::pace() {
  if (job_.verdict.delay == Micros::zero()) {
    return true;
  }
  if (!pacer_) {
    pacer_ = std::make_unique<net::Timer>(site_.loop(), on_decided_);
  }
  pacer_->start(std::min(job_.slot(), job_.bill.answer_by.value_or(Deadline::max())));
  return false;
}

void Exchange::append_answer(std::string& out, Format format) const {
  thread_local RateLimitResponse response;
  response.Clear();
  response.set_overall_code(allowed() ? RateLimitResponse::OK : RateLimitResponse::OVER_LIMIT);
  for (const Part& part : parts_) {
    write_status(part, job_, *response.add_statuses());
  }
  const auto add_header = [](std::string_view name, std::string_view value) {
    Pair& header = *response.add_response_headers_to_add();
    header.mutable_key()->assign(name);
    header.mutable_value()->assign(value);
  };
  for_each_header(job_.verdict, job_.policies->headers, add_header);
  if (!allowed()) {
    add_header("Content-Type", "application/json");
    json::append_refusal(*response.mutable_raw_body(), job_.verdict);
  }
  if (format == Format::protobuf) {
    response.AppendToString(&out);
    return;
  }
  std::string text;
  static_cast<void>(google::protobuf::util::MessageToJsonString(response, &text));
  out += text;
}

}  // namespace penstock::server::envoy
