#include <fmt/core.h>

#include <boost/json/array.hpp>

#include "base/text.hpp"
#include "policy/rate.hpp"
#include "server/admin/desk.hpp"

namespace penstock::server::admin {
namespace {

using algorithms::Algorithm;
using boost::json::array;
using boost::json::object;
using boost::json::value;

Error nobody() {
  return {"no_subject",
          "no limit counts by these attributes; give all those of a limit's per, or for a global one name "
          "its policy"};
}

value describe_source(const policy::Query::Choice& choice) {
  if (choice.live) {
    return {{"kind", "live"},
            {"when", choice.live->subject},
            {"until", to_json(choice.live->until)},
            {"note", choice.live->note}};
  }
  return choice.tier->when ? value{{"kind", "file"}, {"when", choice.tier->describe_when()}}
                           : value(object{{"kind", "base"}});
}

void describe_use(const store::Bill& bill, object& line) {
  const store::Charge& charge = bill.charges.front();
  const algorithms::Standing standing = algorithms::standing(charge.rule, charge.seen);
  line["rate"] = policy::format_rate(charge.rule);
  line["limit"] = charge.rule.capacity;
  line["used"] = load(charge.rule, charge.seen);
  line["remaining"] = standing.remaining;
  line["reset_after_ms"] = ceil_millis(standing.reset_after);
}

// The operator's block or the limit's own, whichever ends later.
value describe_block(const store::Bill& bill, const policy::LiveTable::Entry& bar) {
  const auto* const own =
      bill.charges.empty() ? nullptr : std::get_if<algorithms::MarkState>(&bill.charges.back().seen);
  if (own != nullptr && own->at < own->until && (!bar || bar->until < own->until)) {
    return {{"by", "limit"}, {"until", to_json(own->until)}, {"offences", own->offences}};
  }
  return bar ? value{{"by", "operator"},
                     {"until", to_json(bar->until)},
                     {"when", bar->subject},
                     {"note", bar->note}}
             : value();
}

void keep_only(store::Bill& bill, Algorithm algorithm) {
  std::erase_if(bill.charges,
                [&](const store::Charge& charge) { return charge.rule.algorithm != algorithm; });
}

}  // namespace

void Desk::gather(const Order& order, bool with_global) {
  const Instant now = system_now();
  for (const policy::Policy& policy : set_->policies) {
    for (const policy::Limit& limit : policy.limits) {
      std::string subject;
      if (order.policy.value_or(policy.name) != policy.name ||
          order.limit.value_or(limit.name) != limit.name || (limit.per.empty() && !with_global) ||
          query().append_subject(subject, policy, limit)) {
        continue;
      }
      items_.push_back({&policy,
                        &limit,
                        subject,
                        query().choose(policy, limit, now),
                        set_->live->find(*set_, policy.name, {}, query().facts(), now),
                        {}});
    }
  }
}

void Desk::run_items(const std::function<void()>& then) {
  unanswered_ = items_.size() + 1;
  const auto answered = [this, then] {
    if (--unanswered_ > 0) {
      return;
    }
    if (std::ranges::any_of(items_,
                            [](const Item& item) { return item.job.bill.failure != store::Failure::none; })) {
      answer_(Error{"store_unavailable", "the store failed for some limit; the server's log says why"});
    } else {
      then();
    }
  };
  for (Item& item : items_) {
    item.job.on_decided = answered;
    const bool looks = item.job.bill.purpose == store::Purpose::charge;
    if (looks ? site_.worker().decide(item.job) : site_.worker().amend(item.job)) {
      --unanswered_;
    }
  }
  answered();
}

void Desk::explain(const Order& order) {
  gather(order, true);
  for (Item& item : items_) {
    item.job.bill.dry_run = item.job.bill.only_asks = true;
    if (item.choice.tier->rule) {
      add_limit(item.job.bill, *item.policy, *item.limit, *item.choice.tier, item.subject, 1);
    }
  }
  if (items_.empty()) {
    answer_(nobody());
    return;
  }
  run_items([this] {
    array lines;
    for (const Item& item : items_) {
      object line{{"policy", item.policy->name},
                  {"name", item.limit->name},
                  {"subject", item.subject},
                  {"algorithm", to_string(item.limit->base.rule.value_or(algorithms::Rule{}).algorithm)},
                  {"shadow", item.policy->shadow},
                  {"rate", "unlimited"}};
      if (!item.job.bill.charges.empty()) {
        describe_use(item.job.bill, line);
      }
      line["source"] = describe_source(item.choice);
      line["block"] = describe_block(item.job.bill, item.bar);
      lines.emplace_back(std::move(line));
    }
    answer_(object{{"limits", std::move(lines)}});
  });
}

// A subject's reset must not free everybody, so a global limit is reset only when asked for alone.
void Desk::reset(const Order& order) {
  gather(order, order.attributes.empty() && order.policy);
  for (Item& item : items_) {
    store::Bill& bill = item.job.bill;
    // Each window has its own key, and which one the subject uses may hang on attributes that are not given.
    std::vector<const policy::Tier*> tiers{item.choice.tier, &item.limit->base};
    for (const policy::Tier& tier : item.limit->overrides.all()) {
      tiers.push_back(&tier);
    }
    StringSet suffixes;
    for (const policy::Tier* tier : tiers) {
      if (tier->rule && bill.charges.size() + 3 <= store::max_charges &&
          suffixes.insert(tier->key_suffix).second) {
        const std::size_t before = bill.charges.size();
        add_limit(bill, *item.policy, *item.limit, *tier, item.subject, 1);
        bill.charges.resize(before == 0 ? bill.charges.size() : before + 1);
      }
    }
    bill.purpose = store::Purpose::reset;
  }
  if (items_.empty()) {
    answer_(nobody());
    return;
  }
  run_items([this] {
    array lines;
    for (const Item& item : items_) {
      log_change(fmt::format("reset {}/{} for {}", item.policy->name, item.limit->name, quote(item.subject)));
      lines.push_back({{"policy", item.policy->name},
                       {"name", item.limit->name},
                       {"subject", item.subject},
                       {"had_state", item.job.bill.amended}});
    }
    answer_(object{{"limits", std::move(lines)}});
  });
}

void Desk::unblock(const Order& order) {
  gather(order, order.attributes.empty());
  for (Item& item : items_) {
    add_limit(item.job.bill, *item.policy, *item.limit, item.limit->base, item.subject, 1);
    keep_only(item.job.bill, Algorithm::block);
    item.job.bill.purpose = store::Purpose::reset;
  }
  std::vector<std::string> ids;
  for (const policy::Policy& policy : set_->policies) {
    if (order.applies_to(*set_, policy)) {
      ids.push_back(
          policy::LiveOverride{.policy = policy.name, .subject = order.subject(*set_, query())}.id());
    }
  }
  run_items([this, ids] {
    array lines;
    for (const Item& item : items_) {
      if (item.job.bill.amended) {
        log_change(fmt::format("lifted the block of {}/{} on {}", item.policy->name, item.limit->name,
                               quote(item.subject)));
        lines.push_back(
            {{"policy", item.policy->name}, {"name", item.limit->name}, {"subject", item.subject}});
      }
    }
    remove(ids, {{"limits", std::move(lines)}});
  });
}

}  // namespace penstock::server::admin
