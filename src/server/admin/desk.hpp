#pragma once

#include <deque>
#include <functional>

#include "server/admin/order.hpp"
#include "server/site.hpp"

namespace penstock::server::admin {

// Carries out the admin API's requests, one at a time. Each leads to one call of `answer`, at once or
// from the loop, and until then the desk must stay.
class Desk {
 public:
  using Answer = std::function<void(Result<boost::json::object>)>;

  Desk(Site& site, Answer answer) : site_(site), answer_(std::move(answer)) {}

  static bool serves(std::string_view path);

  // Returns false if there is no such request.
  bool post(std::string_view path, std::string_view body, std::string caller);

  void list_overrides(std::string_view target);

 private:
  // One limit that an order's attributes give a subject.
  struct Item {
    const policy::Policy* policy;
    const policy::Limit* limit;
    std::string subject;
    policy::Query::Choice choice;
    policy::LiveTable::Entry bar;
    engine::Job job;
  };

  // In subjects.cpp.
  void explain(const Order& order);
  void reset(const Order& order);
  void unblock(const Order& order);
  void gather(const Order& order, bool with_global);
  void run_items(const std::function<void()>& then);

  // In overrides.cpp.
  void block(const Order& order);
  void set_overrides(const Order& order);
  void remove_overrides(const Order& order);
  void put(const std::vector<policy::LiveOverride>& entries);
  void remove(const std::vector<std::string>& ids, boost::json::object reply);

  void log_change(std::string_view what) const;
  [[nodiscard]] policy::Query& query() const { return site_.scratch().query; }

  Site& site_;
  Answer answer_;
  std::string caller_;
  std::shared_ptr<const policy::PolicySet> set_;
  std::deque<Item> items_;
  std::size_t unanswered_ = 0;
};

}  // namespace penstock::server::admin
