#pragma once

#include <deque>
#include <functional>
#include <map>

#include "frontends/admin/interpretation.hpp"
#include "server/thread_context.hpp"

namespace penstock::server::admin {

// Runs admin API requests one at a time. Each calls `answer` once, at once or from the loop, and the service
// must live until then.
class AdminService {
 public:
  using Answer = std::function<void(Result<boost::json::object>)>;

  AdminService(ThreadContext& context, Answer answer) : context_(context), answer_(std::move(answer)) {}

  static bool serves(std::string_view path) { return endpoints.contains(path); }

  // These two require serves(path). The log names `caller` as the author of each change.
  static bool makes_changes(std::string_view path) {
    return endpoints.at(path).action != &AdminService::explain;
  }
  void post(std::string_view path, std::string_view body, std::string caller);

  // Answers GET /v1/refusals.
  void list_refusals();

 private:
  struct Endpoint {
    // An action either returns an error or sees to it that `answer_` is called.
    std::optional<Error> (AdminService::*action)(const AdminRequest&);
    std::vector<std::string_view> fields;
  };
  static const std::map<std::string_view, Endpoint> endpoints;  // By path.

  std::optional<Error> dispatch(const Endpoint& endpoint, std::string_view body);

  // In explain.cpp.
  std::optional<Error> explain(const AdminRequest& request);
  Result<Interpretation> interpret(AdminRequest request);
  void complete(std::vector<Interpretation> pending, std::function<void(std::vector<Interpretation>)> then);
  void search(const AdminRequest& request, bool as_secret, std::vector<Interpretation> tried);
  void answer_with(const Interpretation& found);

  // In subjects.cpp.
  std::optional<Error> reset(const AdminRequest& request);
  std::optional<Error> unblock(const AdminRequest& request);
  void select_limits(const AdminRequest& request, bool with_global);
  void run_jobs(const std::function<void()>& then);
  std::optional<Error> run_and_list(const std::function<boost::json::object(const SelectedLimit&)>& describe);

  // In overrides.cpp.
  std::optional<Error> block(const AdminRequest& request);
  std::optional<Error> set_overrides(const AdminRequest& request);
  std::optional<Error> remove_overrides(const AdminRequest& request);
  std::optional<Error> put(const std::vector<policy::LiveOverride>& entries);
  void remove(const std::vector<std::string>& ids, boost::json::object reply);
  void write(std::vector<store::Change> changes, const std::vector<std::string>& log_lines,
             const boost::json::object& reply);

  static Error no_subject() {
    return {"no_subject",
            "no limit counts by these attributes; give all those of a limit's per, or for a global one name "
            "its policy"};
  }

  void log_change(std::string_view what) const;
  [[nodiscard]] policy::Resolver& resolver() const { return context_.scratch().resolver; }

  ThreadContext& context_;
  std::string caller_;
  Answer answer_;
  std::shared_ptr<const policy::PolicySet> set_;
  std::deque<SelectedLimit> selected_;
  std::size_t unanswered_ = 0;
  RefusalSync::Subscription refresh_;
};

}  // namespace penstock::server::admin
