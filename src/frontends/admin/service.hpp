#pragma once

#include <deque>
#include <functional>

#include "frontends/admin/request.hpp"
#include "server/thread_context.hpp"

namespace penstock::server::admin {

// Runs admin API requests one at a time. Each calls `answer` once, at once or from the loop, and the service
// must live until then.
class AdminService {
 public:
  using Answer = std::function<void(Result<boost::json::object>)>;

  AdminService(ThreadContext& context, Answer answer) : context_(context), answer_(std::move(answer)) {}

  static bool serves(std::string_view path);

  // Returns false if there is no such request.
  bool post(std::string_view path, std::string_view body, std::string caller);

  void list_overrides(std::string_view target);

 private:
  // A limit, with the subject that the request selects.
  struct Item {
    const policy::Policy* policy = nullptr;
    const policy::Limit* limit = nullptr;
    std::string subject;
    policy::Resolver::Choice choice{};
    policy::LiveTable::Entry block_entry;
    engine::Job job;
  };

  // In subjects.cpp.
  void explain(const AdminRequest& request);
  void reset(const AdminRequest& request);
  void unblock(const AdminRequest& request);
  void gather(const AdminRequest& request, bool with_global);
  void run_items(const std::function<void()>& then);

  // In overrides.cpp.
  void block(const AdminRequest& request);
  void set_overrides(const AdminRequest& request);
  void remove_overrides(const AdminRequest& request);
  void put(const std::vector<policy::LiveOverride>& entries);
  void remove(const std::vector<std::string>& ids, boost::json::object reply);

  void log_change(std::string_view what) const;
  [[nodiscard]] policy::Resolver& resolver() const { return context_.scratch().resolver; }

  ThreadContext& context_;
  Answer answer_;
  std::string caller_;
  std::shared_ptr<const policy::PolicySet> set_;
  std::deque<Item> items_;
  std::size_t unanswered_ = 0;
};

}  // namespace penstock::server::admin
