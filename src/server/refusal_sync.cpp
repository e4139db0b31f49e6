#include "server/refusal_sync.hpp"

#include <utility>

#include "server/refusal_report.hpp"
#include "store/redis/redis_store.hpp"

namespace penstock::server {
namespace {

using engine::RecentRefusal;
using store::redis::ReportExchange;

constexpr Micros publish_interval = std::chrono::seconds{2};
constexpr Micros copy_lifetime = std::chrono::seconds{1};
constexpr Micros report_lifetime = 2 * engine::RecentRefusals::period;
constexpr std::size_t most_per_table = 32;

}  // namespace

RefusalSync::RefusalSync(net::Loop& loop, engine::Worker& worker, ServerMetrics& metrics)
    : metrics_(metrics), publisher_(loop, [this] { publish(); }), notifier_(loop, [this] { notify(); }) {
  if (store::redis::RedisStore* const redis = worker.redis()) {
    exchange_ = redis->exchange_reports("refusals", report_lifetime, [this](std::string_view why) {
      metrics_.refusal_sync_failures.raise_with("the last cause was", why);
    });
    publisher_.start_in(publish_interval);
  }
}

RefusalSync::~RefusalSync() = default;

void RefusalSync::publish() {
  publisher_.start_in(publish_interval);
  if (const std::vector<RecentRefusal> refusals = of_this_instance(); !refusals.empty()) {
    exchange_->publish(write_refusal_report(refusals, ReportExchange::max_report_bytes));
  }
}

RefusalSync::Subscription RefusalSync::refresh(std::function<void()> then) {
  Subscription subscription = std::make_shared<const std::function<void()>>(std::move(then));
  waiting_.push_back(subscription);
  if (!exchange_ || Monotonic::now() < fresh_until_) {
    notifier_.soon();
  } else if (!std::exchange(is_reading_, true)) {
    exchange_->read([this](const Result<std::vector<std::string>>& reports) { on_read(reports); });
  }
  return subscription;
}

void RefusalSync::on_read(const Result<std::vector<std::string>>& reports) {
  is_reading_ = false;
  fresh_until_ = Monotonic::now() + copy_lifetime;
  others_ = {.covers_fleet = static_cast<bool>(reports), .problem = reports ? "" : reports.error().message};
  const Instant oldest = system_now() - report_lifetime;
  for (const std::string& report : reports ? std::span(*reports) : std::span<const std::string>()) {
    Result<std::vector<RecentRefusal>> refusals = read_refusal_report(report);
    if (!refusals) {
      others_.problem = refusals.error().message;
      continue;
    }
    std::erase_if(*refusals, [&](const RecentRefusal& refusal) { return refusal.last < oldest; });
    others_.instances += refusals->empty() ? 0U : 1U;
    std::ranges::move(*refusals, std::back_inserter(others_.refusals));
  }
  if (!others_.problem.empty()) {
    metrics_.refusal_sync_failures.raise_with("the last cause was", others_.problem);
  }
  notifier_.soon();
}

void RefusalSync::notify() {
  for (const Subscription::weak_type& waiter : std::exchange(waiting_, {})) {
    if (const Subscription then = waiter.lock()) {
      (*then)();
    }
  }
}

std::vector<RecentRefusal> RefusalSync::of_this_instance(const engine::RefusalFilter& filter) const {
  const Instant now = system_now();
  std::vector<RecentRefusal> refusals;
  for (const engine::ThreadMetrics& thread : metrics_.threads) {
    thread.recent_refusals.list(now, most_per_table, filter, refusals);
  }
  return engine::merge_refusals(std::move(refusals));
}

RefusalSync::View RefusalSync::of_fleet(const engine::RefusalFilter& filter) const {
  std::vector<RecentRefusal> refusals = of_this_instance(filter);
  const std::size_t instances = others_.instances + (refusals.empty() ? 0U : 1U);
  std::ranges::copy_if(others_.refusals, std::back_inserter(refusals), [&](const RecentRefusal& refusal) {
    return !filter || filter(refusal.provenance.attributes, refusal.subject);
  });
  return {.refusals = engine::merge_refusals(std::move(refusals)),
          .covers_fleet = others_.covers_fleet,
          .instances = instances,
          .problem = others_.problem};
}

}  // namespace penstock::server
