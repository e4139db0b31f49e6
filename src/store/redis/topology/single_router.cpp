#include <fmt/core.h>

#include "base/text.hpp"
#include "store/redis/topology/poller.hpp"
#include "store/redis/topology/router.hpp"

namespace penstock::store::redis {
namespace {

constexpr Micros sentinel_interval = std::chrono::milliseconds{500};

class SingleRouter final : public Router, private Node::Owner {
 public:
  SingleRouter(net::Loop& loop, Context& context, RedisMetrics* metrics)
      : context_(context), node_(loop, context, metrics, *this, context.options.location.to_string()) {
    const Location& location = context.options.location;
    if (location.topology == Topology::single) {
      node_.session().point_at(location.endpoints.front());
      return;
    }
    sentinels_ = std::make_unique<Poller>(
        loop, context,
        Poller::Plan{
            .servers = location.endpoints,
            .credentials = context.options.sentinel_credentials,
            .question = {"SENTINEL", "get-master-addr-by-name", location.master_name},
            .interval = sentinel_interval,
            .on_answer = [this](const Reply& reply, const net::Endpoint&) { return follow(reply); },
            .on_all_failed = [this](const std::string& why) { on_no_sentinel(why); },
            .is_healthy = [this] { return !node_.is_suspect(); },
            .is_suspect = [](const net::Endpoint&) { return false; },
        });
  }

  void send(Task task) override {
    if (context_.one_slot_a_call.load(std::memory_order_relaxed)) {
      task.slot = slot_of(task.completion.transaction().limits[0].key.subject());
    }
    node_.enqueue(std::move(task));
  }

  std::vector<net::Endpoint> masters() override {
    const std::optional<net::Endpoint>& address = node_.session().address();
    return address ? std::vector{*address} : std::vector<net::Endpoint>();
  }
  Node* node_for(std::uint16_t /*slot*/) override { return &node_; }
  bool first_attempt_done() override { return node_.session().state() != Session::State::connecting; }

 private:
  std::optional<std::string> follow(const Reply& reply) {
    const std::int64_t port = reply[1].integer().value_or(0);
    if (!is_word(reply[0].text(), ".-_:") || port < 1 || port > 65535) {
      return fmt::format("it knows no master called {}", quote(context_.options.location.master_name));
    }
    node_.session().point_at(
        {.host = std::string(reply[0].text()), .port = static_cast<std::uint16_t>(port)});
    return std::nullopt;
  }

  void on_no_sentinel(const std::string& why) {
    const std::string problem = fmt::format("no sentinel names the master ({})", why);
    if (node_.session().address()) {
      context_.health.warn("sentinels", problem + "; keeping to the last one known");
    } else {
      node_.session().fail({problem});
    }
  }

  void redirect(Task task, std::string_view /*error*/, const Node& /*from*/) override {
    task.fail(StoreFailure::unavailable);
  }

  std::optional<std::string> hash_tag_for(const Node& /*node*/) override { return "0"; }

  void refresh() override {
    if (sentinels_) {
      sentinels_->poll_soon();
    }
  }

  Context& context_;
  std::unique_ptr<Poller> sentinels_;
  Node node_;
};

}  // namespace

std::unique_ptr<Router> make_single_router(net::Loop& loop, Context& context, RedisMetrics* metrics) {
  return std::make_unique<SingleRouter>(loop, context, metrics);
}

}  // namespace penstock::store::redis
