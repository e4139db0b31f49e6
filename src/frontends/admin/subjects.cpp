#include <boost/json/array.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "frontends/admin/service.hpp"

namespace penstock::server::admin {
namespace {

using boost::json::array;
using boost::json::object;

}  // namespace

void AdminService::select_limits(const AdminRequest& request, bool with_global) {
  const Instant now = system_now();
  for (const policy::Policy& policy : set_->policies) {
    for (const policy::Limit& limit : policy.limits) {
      std::string subject;
      if (request.policy.value_or(policy.name) != policy.name ||
          request.limit.value_or(limit.name) != limit.name || (limit.per.empty() && !with_global) ||
          resolver().append_subject(subject, policy, limit)) {
        continue;
      }
      SelectedLimit& item = selected_.emplace_back();
      item.policy = &policy;
      item.limit = &limit;
      item.subject = subject;
      item.choice = resolver().choose(policy, limit, now);
      item.block_entry = resolver().find_block(policy, now);
      item.job.start(set_);
    }
  }
}

void AdminService::run_jobs(const std::function<void()>& then) {
  unanswered_ = selected_.size() + 1;
  const auto answered = [this, then] {
    if (--unanswered_ > 0) {
      return;
    }
    const auto failed =
        std::ranges::find_if(selected_, [](const SelectedLimit& item) { return item.job.failed(); });
    if (failed != selected_.end()) {
      answer_(make_error("store_unavailable",
                         "the store failed for limit '{}' of policy '{}'; the server's log says why",
                         failed->limit->name, failed->policy->name));
    } else {
      then();
    }
  };
  for (SelectedLimit& item : selected_) {
    item.job.on_done = answered;
    if (context_.worker().run(item.job)) {
      --unanswered_;
    }
  }
  answered();
}

// Runs the jobs, and answers with a line for each limit.
std::optional<Error> AdminService::run_and_list(const std::function<object(const SelectedLimit&)>& describe) {
  if (selected_.empty()) {
    return no_subject();
  }
  run_jobs([this, describe] {
    array lines;
    for (const SelectedLimit& item : selected_) {
      lines.emplace_back(describe(item));
    }
    answer_(object{{"limits", std::move(lines)}});
  });
  return std::nullopt;
}

// A subject's reset must not free everybody, so a global limit is reset only when asked for alone.
std::optional<Error> AdminService::reset(const AdminRequest& request) {
  select_limits(request, request.attributes.empty() && request.policy);
  for (SelectedLimit& item : selected_) {
    store::Transaction& transaction = item.job.transaction();
    transaction.operation = store::Reset{};
    // Each window has its own key, and the subject's window may depend on attributes that are not given.
    std::vector<const policy::LimitValues*> variants{item.choice.values, &item.limit->base};
    for (const policy::LimitValues& limit_values : item.limit->overrides.all()) {
      variants.push_back(&limit_values);
    }
    StringSet suffixes;
    for (const policy::LimitValues* limit_values : variants) {
      if (limit_values->rule && transaction.key_count() + 3 <= store::max_keys &&
          suffixes.insert(limit_values->key_suffix).second) {
        store::LimitRequest& added = item.add_to_job(*limit_values);
        if (transaction.limits.size() > 1) {
          added.block.reset();  // All windows share the first one's block.
        }
      }
    }
  }
  return run_and_list([this](const SelectedLimit& item) {
    log_change(fmt::format("reset {}/{} for {}", item.policy->name, item.limit->name, quote(item.subject)));
    object line = item.identify();
    line["had_state"] = item.job.outcome().changed;
    return line;
  });
}

std::optional<Error> AdminService::unblock(const AdminRequest& request) {
  select_limits(request, request.attributes.empty());
  for (SelectedLimit& item : selected_) {
    store::Transaction& transaction = item.job.transaction();
    transaction.operation = store::Reset{};
    item.add_to_job(item.limit->base).only_key = store::KeyKind::block;
    if (transaction.key_count() == 0) {
      transaction.limits.truncate(0);  // This limit has no block.
    }
  }
  std::vector<std::string> ids;
  for (const policy::Policy& policy : set_->policies) {
    if (!request.limit && request.applies_to(*set_, policy)) {
      ids.push_back(policy::LiveOverride{.policy = policy.name, .subject = request.subject}.id());
    }
  }
  if (!request.policy) {
    // The subject may also have entries for later policies, and for ones that were renamed or removed since.
    std::vector<std::string> names = set_->live->policies_with_blocks();
    names.emplace_back(policy::later_policies);
    for (const std::string& name : names) {
      const std::string id = policy::LiveOverride{.policy = name, .subject = request.subject}.id();
      if (std::ranges::count(ids, id) == 0) {
        ids.push_back(id);
      }
    }
  }
  run_jobs([this, ids] {
    array lines;
    for (const SelectedLimit& item : selected_) {
      if (item.job.outcome().changed) {
        log_change(fmt::format("lifted the block of {}/{} on {}", item.policy->name, item.limit->name,
                               quote(item.subject)));
        lines.emplace_back(item.identify());
      }
    }
    remove(ids, {{"limits", std::move(lines)}});
  });
  return std::nullopt;
}

}  // namespace penstock::server::admin
