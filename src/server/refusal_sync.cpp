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
constexpr std::size_t most_listed = 64;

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
  if (const engine::RefusalList list = of_this_instance(); !list.refusals.empty()) {
    exchange_->publish(write_refusal_report(list, ReportExchange::max_report_bytes));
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
    Result<engine::RefusalList> list = read_refusal_report(report);
    if (!list) {
      others_.problem = list.error().message;
      continue;
    }
    std::erase_if(list->refusals, [&](const RecentRefusal& refusal) { return refusal.last < oldest; });
    others_.instances += list->refusals.empty() ? 0U : 1U;
    others_.list.is_complete &= list->is_complete;
    std::ranges::move(list->refusals, std::back_inserter(others_.list.refusals));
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

engine::RefusalList RefusalSync::of_this_instance(const engine::RefusalFilter& filter) const {
  std::vector<const engine::RecentRefusals*> threads;
  threads.reserve(metrics_.threads.size());
  for (const engine::ThreadMetrics& thread : metrics_.threads) {
    threads.push_back(&thread.recent_refusals);
  }
  return engine::RecentRefusals::gather(threads, system_now(), most_listed, filter);
}

RefusalSync::View RefusalSync::of_fleet(const engine::RefusalFilter& filter) const {
  View view{
      .list = of_this_instance(filter), .covers_fleet = others_.covers_fleet, .problem = others_.problem};
  std::vector<RecentRefusal>& refusals = view.list.refusals;
  view.instances = others_.instances + (refusals.empty() ? 0U : 1U);
  view.list.is_complete &= others_.list.is_complete;
  std::ranges::copy_if(others_.list.refusals, std::back_inserter(refusals),
                       [&](const RecentRefusal& refusal) {
                         return !filter || (refusal.context && filter(*refusal.context, refusal.subject));
                       });
  refusals = engine::merge_refusals(std::move(refusals));
  return view;
}

}  // namespace penstock::server
