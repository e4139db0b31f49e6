// POST /v1/explain: reads a subject's limits, and for a bare value finds out which attribute it belongs to.

#include <fmt/format.h>

#include "frontends/admin/caveats.hpp"
#include "frontends/admin/service.hpp"

namespace penstock::server::admin {
namespace {

bool could_belong_to(const policy::PolicySet& set, policy::AttributeId id, const GivenAttribute& bare) {
  if (id == policy::ip_attribute) {
    return bare.form == GivenAttribute::Form::hash
               ? set.attributes[id].secret
               : net::IpAddress::parse(std::string_view(bare.value).substr(0, bare.value.find('/')))
                     .has_value();
  }
  return std::ranges::any_of(set.policies, [&](const policy::Policy& policy) {
    return std::ranges::any_of(
        policy.limits, [&](const policy::Limit& limit) { return std::ranges::count(limit.per, id) > 0; });
  });
}

const std::string& attribute_of(const Interpretation& bare) { return bare.request.attributes.front().name; }

// Chooses for a bare value of which nothing is known. A wrong guess could show a secret as the plain value of
// another attribute, so this returns null unless the value is an address or can be nothing else.
const Interpretation* safe_guess(const policy::PolicySet& set, const std::vector<Interpretation>& tried) {
  if (const auto address = std::ranges::find(tried, "ip", attribute_of); address != tried.end()) {
    return &*address;
  }
  const auto is_other_secret = [&](const policy::Attribute& attribute) {
    return attribute.secret && attribute.name != attribute_of(tried.front());
  };
  return tried.size() == 1 && std::ranges::none_of(set.attributes, is_other_secret) ? &tried.front()
                                                                                    : nullptr;
}

// Typed text such as `tenant=acme kye=SECRET` reads as one value. Unless that is known, it must not be shown.
std::optional<Error> check_for_stray_text(const policy::PolicySet& set, const Interpretation& found) {
  if (!found.request.was_typed || found.is_known() ||
      std::ranges::none_of(set.attributes, &policy::Attribute::secret)) {
    return std::nullopt;
  }
  for (const GivenAttribute& given : found.request.attributes) {
    if (given.value.find_first_of(", \t") != std::string::npos) {
      return make_error("no_subject",
                        "nothing is recorded for this {}, whose value has a space or a comma; if another "
                        "attribute follows that, check its name",
                        given.name);
    }
  }
  return std::nullopt;
}

// The message must not repeat the value.
Error nothing_known(const std::vector<Interpretation>& tried) {
  if (tried.empty()) {
    return Error{"no_subject",
                 "no limit counts by a value like this one; name its attribute, like NAME=VALUE"};
  }
  std::vector<std::string_view> names;
  std::string unread;
  for (const Interpretation& one : tried) {
    names.emplace_back(attribute_of(one));
    for (const std::string& note : one.partly_given) {
      unread += fmt::format("; as {}, {}", names.back(), note);
    }
  }
  unread +=
      unread.empty() ? "" : "; a refusal under another subject, such as an address, is found by that subject";
  return make_error("no_subject",
                    "no use, block or recent refusal was found for this value as {}{}; to see its limits, "
                    "name the attribute, like {}=VALUE",
                    fmt::join(names, " or "), unread, names.front());
}

}  // namespace

// Selects the limits, and fills their jobs with dry runs.
Result<Interpretation> AdminService::interpret(AdminRequest request) {
  RETURN_IF_ERROR(request.resolve(*set_, resolver()));
  const std::size_t first = selected_.size();
  select_limits(request, true);
  Interpretation found{.request = std::move(request)};
  Caveats caveats(*set_, found.request, resolver().attribute_values());
  for (std::size_t i = first; i < selected_.size(); ++i) {
    SelectedLimit& item = selected_[i];
    item.job.transaction().charge().dry_run = true;
    item.job.is_query = true;
    item.untested = caveats.examine(*item.policy, *item.limit, item.choice);
    if (item.choice.values->rule) {
      store::LimitRequest& added = item.add_to_job(*item.choice.values);
      // A hash is no count and no anchor, and the caveats have said so.
      std::optional<Error> error = resolver().complete_rule(*item.limit, item.choice, added.rule);
      RETURN_IF_ERROR(caveats.has_hashed_number(*item.limit) ? std::nullopt : std::move(error));
    }
    found.limits.push_back(&item);
  }
  for (const policy::Policy& policy : set_->policies) {
    if (found.request.policy.value_or(policy.name) != policy.name) {
      continue;
    }
    caveats.examine_unreached(policy, resolver());
    const policy::LiveTable::Entry block =
        policy.shadow ? nullptr : resolver().find_block(policy, system_now());
    if (block && std::ranges::count(found.blocks, block) == 0) {
      found.blocks.push_back(block);
    }
  }
  found.notes = caveats.notes();
  found.partly_given = caveats.partly_given();
  return found;
}

// Calls `then` from the loop, once the limits have been read and the recent refusals found.
void AdminService::complete(std::vector<Interpretation> pending,
                            std::function<void(std::vector<Interpretation>)> then) {
  run_jobs([this, pending = std::move(pending), then = std::move(then)] {
    refresh_ = context_.refusals().refresh([this, pending, then] {
      std::vector<Interpretation> completed = pending;
      for (Interpretation& one : completed) {
        one.find_refusals(context_.refusals());
      }
      then(std::move(completed));
    });
  });
}

void AdminService::answer_with(const Interpretation& found) {
  if (const std::optional<Error> error = check_for_stray_text(*set_, found)) {
    answer_(*error);
    return;
  }
  if (!found.limits.empty() || !found.blocks.empty() || !found.refusals.empty()) {
    answer_(found.to_answer(*set_));
    return;
  }
  if (found.request.attributes.empty() && !found.request.policy) {
    answer_(Error{"no_subject", "no limit is global; look up a subject, like tenant=acme"});
    return;
  }
  Error error = no_subject();
  error.message += found.notes.empty() ? "" : fmt::format(" ({})", fmt::join(found.notes, "; "));
  answer_(error);
}

std::optional<Error> AdminService::explain(const AdminRequest& request) {
  if (request.has_bare_value()) {
    search(request, true, {});
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(Interpretation only, interpret(request));
  complete({std::move(only)},
           [this](const std::vector<Interpretation>& completed) { answer_with(completed.front()); });
  return std::nullopt;
}

// The secret attributes are tried first and by themselves, so that a known secret never reaches a store
// unhashed.
void AdminService::search(const AdminRequest& request, bool as_secret, std::vector<Interpretation> tried) {
  std::vector<Interpretation> pending;
  for (policy::AttributeId id = 0; id < set_->attributes.size(); ++id) {
    if (set_->attributes[id].secret != as_secret || !could_belong_to(*set_, id, request.attributes.front())) {
      continue;
    }
    AdminRequest named = request;
    named.attributes.front().name = set_->attributes[id].name;
    if (Result<Interpretation> one = interpret(std::move(named))) {
      pending.push_back(*std::move(one));
    } else if (one.error().code != "bad_attribute") {
      answer_(one.error());
      return;
    }
  }
  complete(std::move(pending),
           [this, request, as_secret, tried = std::move(tried)](std::vector<Interpretation> completed) {
             completed.insert(completed.begin(), tried.begin(), tried.end());
             if (const auto best = std::ranges::find_if(completed, &Interpretation::is_known);
                 best != completed.end()) {
               for (const Interpretation& other : std::span(best + 1, completed.end())) {
                 if (other.is_known()) {
                   best->notes.push_back(fmt::format("the value was taken as {}, and is also known as {}",
                                                     attribute_of(*best), attribute_of(other)));
                 }
               }
               answer_with(*best);
             } else if (as_secret) {
               search(request, false, std::move(completed));
             } else if (const Interpretation* const guess = safe_guess(*set_, completed)) {
               answer_with(*guess);
             } else {
               answer_(nothing_known(completed));
             }
           });
}

}  // namespace penstock::server::admin
