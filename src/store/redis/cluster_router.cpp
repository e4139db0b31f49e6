#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <map>
#include <utility>

#include "base/text.hpp"
#include "store/redis/poller.hpp"
#include "store/redis/router.hpp"
#include "store/redis/slot.hpp"
#include "store/redis/spread.hpp"

namespace penstock::store::redis {
namespace {

using namespace std::chrono_literals;

constexpr Micros map_interval = 5s;
constexpr std::uint8_t max_redirects = 16;
constexpr std::size_t max_nodes = 2048;
constexpr std::size_t max_spreads = 8192;

// An empty host means the one that was asked, and `?` an unknown one.
std::optional<net::Endpoint> endpoint_of(std::string_view host, std::optional<std::int64_t> port,
                                         const net::Endpoint& asked) {
  if (!port || *port < 1 || *port > 65535 || (!host.empty() && !is_word(host, ".-_:"))) {
    return std::nullopt;
  }
  return net::Endpoint{.host = host.empty() ? asked.host : std::string(host),
                       .port = static_cast<std::uint16_t>(*port)};
}

class ClusterRouter final : public Router, private Node::Owner {
 public:
  ClusterRouter(net::Loop& loop, Context& context, Local& local)
      : loop_(loop),
        context_(context),
        local_(local),
        name_(context.options.location.to_string()),
        tidy_(loop, [this] { spent_.clear(); }),
        poller_(loop, context,
                {.servers = context.options.location.endpoints,
                 .credentials = context.options.location.credentials,
                 .question = {"CLUSTER", "SLOTS"},
                 .interval = map_interval,
                 .on_answer = [this](const Reply& reply,
                                     const net::Endpoint& from) { return read_map(reply, from); },
                 .on_nobody = [this](const std::string& why) { on_no_map(why); },
                 .all_well = [this] { return all_well(); },
                 .in_doubt = [this](const net::Endpoint& server) { return in_doubt(server); }}) {}

  ClusterRouter(const ClusterRouter&) = delete;
  ClusterRouter& operator=(const ClusterRouter&) = delete;
  ~ClusterRouter() override { end_outage(""); }

  bool send(Bill& bill, Deadline deadline) override {
    Task task{.bill = &bill, .deadline = deadline, .slot = slot_of(bill.subject(bill.charges.front()))};
    const auto elsewhere = [&](const Charge& charge) { return slot_of(bill.subject(charge)) != task.slot; };
    if (std::none_of(bill.charges.begin() + 1, bill.charges.end(), elsewhere)) {
      return route(task);
    }
    // A spread may end at once, and the caller must hear of that from the result, not from a call.
    bool answered = false;
    std::function<void()> on_answer = std::exchange(bill.on_answer, [&] { answered = true; });
    spread(task, Spread::Cut::by_slot);
    bill.on_answer = std::move(on_answer);
    return !answered;
  }

  std::vector<Node*> masters() override {
    std::vector<Node*> found;
    for (const auto& [name, node] : nodes_) {
      if (std::ranges::find(slots_, node.get()) != slots_.end()) {
        found.push_back(node.get());
      }
    }
    return found;
  }

  Node* node_for(std::uint16_t slot) override { return slots_[slot]; }

  bool settled() override {
    return without_map_ || (has_map_ && std::ranges::none_of(nodes_, [](const auto& entry) {
                              return entry.second->session().state() == Session::State::connecting;
                            }));
  }

 private:
  bool route(const Task& task) {
    if (Node* const node = slots_[task.slot]) {
      return node->enqueue(task);
    }
    if (has_map_) {
      context_.health.refused(name_, fmt::format("no node serves slot {}", task.slot));
    }
    poller_.hurry();
    task.bill->fail(Failure::unavailable);
    return false;
  }

  void spread(Task task, Spread::Cut cut) {
    if (spreads_.size() >= max_spreads) {
      give_up(task, Failure::overloaded);
      return;
    }
    const auto place = spreads_.emplace(spreads_.end());
    *place = std::make_unique<Spread>(task, cut,
                                      Spread::Hooks{.send = [this](const Task& part) { return route(part); },
                                                    .on_spent =
                                                        [this, place] {
                                                          spent_.splice(spent_.end(), spreads_, place);
                                                          tidy_.soon();
                                                        }});
    (*place)->start();
  }

  void redirect(Task task, std::string_view error, const Node& from) override {
    if (++task.tries > max_redirects || Monotonic::now() >= task.deadline) {
      give_up(task, Failure::overloaded);
      return;
    }
    const std::string_view verb = take_until(error, ' ');
    // While a slot moves, a call with several keys may run nowhere, but one with a single key always can.
    // A settle needs its record beside each key, so it can only be tried again.
    if (verb == "TRYAGAIN" && task.alone && task.bill->charges.size() > 1 &&
        task.bill->purpose != Purpose::settle) {
      spread(task, Spread::Cut::by_key);
      return;
    }
    Node* node = slots_[task.slot];
    task.asking = verb == "ASK";
    task.alone = task.alone || verb != "MOVED";
    if (verb != "TRYAGAIN") {
      take_until(error, ' ');
      const std::optional<std::int64_t> port = parse_digits(take_last(error, ':'));
      const std::optional<net::Endpoint> target =
          endpoint_of(error, port, from.session().address().value_or(net::Endpoint{}));
      node = target ? node_at(*target) : nullptr;
    }
    if (verb == "MOVED") {
      slots_[task.slot] = node;
      poller_.hurry();
    }
    if (node == nullptr) {
      give_up(task, Failure::unavailable);
    } else if (!node->enqueue(task)) {
      task.bill->on_answer();
    }
  }

  void doubt() override { poller_.hurry(); }

  Node* node_at(const net::Endpoint& address) {
    const std::string name = address.to_string();
    if (const auto found = nodes_.find(name); found != nodes_.end()) {
      return found->second.get();
    }
    if (nodes_.size() >= max_nodes) {
      return nullptr;
    }
    const auto& node = nodes_[name] =
        std::make_unique<Node>(loop_, context_, local_, static_cast<Owner&>(*this), name);
    node->session().point_at(address);
    return node.get();
  }

  // The reply lists `[first, last, master, replicas...]`, each server as `[host, port, ...]`.
  std::optional<std::string> read_map(const Reply& reply, const net::Endpoint& asked) {
    if (reply.size() == 0) {
      return "it knows of no node that serves a slot";
    }
    std::ranges::fill(slots_, nullptr);
    std::vector<net::Endpoint> servers;
    std::vector<const Node*> serving;
    for (std::size_t i = 0; i < reply.size(); ++i) {
      const Reply range = reply[i];
      const std::int64_t first = range[0].integer().value_or(-1);
      const std::int64_t last = range[1].integer().value_or(-1);
      for (std::size_t j = 2; j < range.size(); ++j) {
        const std::optional<net::Endpoint> server =
            endpoint_of(range[j][0].text(), range[j][1].integer(), asked);
        if (server && std::ranges::find(servers, *server) == servers.end()) {
          servers.push_back(*server);
        }
        if (server && j == 2 && first >= 0 && first <= last && std::cmp_less(last, slot_count)) {
          Node* const node = node_at(*server);
          std::fill(slots_.begin() + first, slots_.begin() + last + 1, node);
          serving.push_back(node);
        }
      }
    }
    std::erase_if(nodes_, [&](const auto& entry) {
      const bool needless =
          entry.second->idle() && std::ranges::find(serving, entry.second.get()) == serving.end();
      if (needless) {
        entry.second->session().retire();
      }
      return needless;
    });
    poller_.add_servers(servers);
    has_map_ = true;
    end_outage("answers");
    return std::nullopt;
  }

  void on_no_map(const std::string& why) {
    if (has_map_) {
      context_.health.warn("slots",
                           fmt::format("no node tells the cluster's slots ({}); keeping the last map", why));
    } else if (!std::exchange(without_map_, true)) {
      context_.health.down(name_, fmt::format("no node tells the cluster's slots ({})", why));
    }
  }

  void end_outage(std::string_view news) {
    if (std::exchange(without_map_, false)) {
      context_.health.up(name_, news);
    }
  }

  [[nodiscard]] bool all_well() const {
    return std::ranges::none_of(nodes_, [](const auto& entry) { return entry.second->in_doubt(); });
  }

  [[nodiscard]] bool in_doubt(const net::Endpoint& server) const {
    const auto found = nodes_.find(server.to_string());
    return found != nodes_.end() && found->second->in_doubt();
  }

  net::Loop& loop_;
  Context& context_;
  Local& local_;
  std::string name_;
  std::map<std::string, std::unique_ptr<Node>> nodes_;
  std::vector<Node*> slots_ = std::vector<Node*>(slot_count);
  std::list<std::unique_ptr<Spread>> spreads_;
  std::list<std::unique_ptr<Spread>> spent_;
  bool has_map_ = false;
  bool without_map_ = false;  // That has been logged as an outage.
  net::Timer tidy_;
  Poller poller_;
};

}  // namespace

std::unique_ptr<Router> make_cluster_router(net::Loop& loop, Context& context, Local& local) {
  return std::make_unique<ClusterRouter>(loop, context, local);
}

}  // namespace penstock::store::redis
