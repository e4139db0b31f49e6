#pragma once

#include "engine/job.hpp"
#include "frontends/admin/caveats.hpp"

namespace penstock::server::admin {

// A limit, with the subject that a request selects, and the job that reads or changes its state.
struct SelectedLimit {
  const policy::Policy* policy = nullptr;
  const policy::Limit* limit = nullptr;
  std::string subject;
  policy::Resolver::Choice choice{};
  policy::LiveTable::Entry block_entry;
  Untested untested;  // Only explain fills this in.
  engine::Job job;

  store::LimitRequest& add_to_job(const policy::LimitValues& limit_values) {
    return add_limit(job.transaction(), *policy, *limit, limit_values, subject, 1);
  }

  // Returns the fields that begin a limit's line in every answer.
  [[nodiscard]] boost::json::object identify() const {
    return {{"policy", policy->name}, {"name", limit->name}, {"subject", subject}};
  }
};

}  // namespace penstock::server::admin
