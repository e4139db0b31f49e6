#include "replay/lane.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "policy/parameters.hpp"
#include "policy/ticket.hpp"

namespace penstock::replay {
namespace {

constexpr Micros store_timeout = std::chrono::seconds{10};
constexpr Micros greatest_disorder = std::chrono::hours{1};

}  // namespace

Result<std::unique_ptr<Lane>> Lane::open(config::Config config, const Wanted& wanted) {
  store::Options& store = config.store;
  store.snapshot.clear();
  store.memory.linger = greatest_disorder;
  if (store.redis) {
    store.redis->replay = true;
    store.redis->timeout = store_timeout;
    store.redis->prefix += ":replay:" + random_hex(8);
  }
  Result<std::unique_ptr<engine::Engine>> engine = engine::Engine::open(std::move(store), config.policies);
  if (!engine) {
    return engine.error();
  }
  std::unique_ptr<Lane> lane(new Lane(config.policies, *std::move(engine), wanted));
  lane->worker_.await_store(store_timeout);
  if (lane->engine_->trouble()) {
    return lane->store_failure();
  }
  return lane;
}

Lane::Lane(std::shared_ptr<const policy::PolicySet> policies, std::unique_ptr<engine::Engine> engine,
           const Wanted& wanted)
    : set_(std::move(policies)),
      engine_(std::move(engine)),
      worker_(*engine_, loop_),
      slots_(policy::builtin_attributes),
      seen_(set_->attributes.size()),
      routeless_(set_->routes.all().empty() && set_->always.empty()) {
  job_.on_decided = [this] { decided_ = true; };
  policy::set_hold(job_.bill, store_timeout);
  empty_ticket_ = job_.bill.ticket;
  for (const policy::Attribute& attribute : std::span(set_->attributes).subspan(policy::builtin_attributes)) {
    slots_.push_back(wanted.slot_of(attribute.name));
  }
}

Error Lane::store_failure() const {
  const store::Trouble unknown{.why = "a key is damaged, or it did not answer in time"};
  return {"store_unavailable",
          "the replay stopped, because its store failed: " + engine_->trouble().value_or(unknown).why};
}

std::optional<Error> Lane::prepare(const Record& record) {
  ++records_;
  if (record.kind == Record::Kind::request) {
    return prepare_request(record);
  }
  if (record.kind == Record::Kind::check) {
    return prepare_check(record.text);
  }
  return Error{record.kind == Record::Kind::too_long ? "too_large" : "bad_json", std::string(record.text)};
}

std::optional<Error> Lane::prepare_check(std::string_view text) {
  std::optional<Error> fault = reader_.read(text, check_, json::Form::record);
  const json::Extras& extras = reader_.extras();
  if (!fault && extras.settles) {
    // A label that names no open hold settles nothing, like a ticket that has run out.
    const auto hold = holds_.find(extras.ticket);
    fault = policy::read_ticket(hold != holds_.end() ? hold->second.ticket : empty_ticket_, check_.cost,
                                job_.bill);
  } else if (!fault) {
    fault = query_.resolve(*set_, check_, job_.bill);
  }
  job_.bill.time = extras.time;
  return fault;
}

void Lane::find_client(const Record& record) {
  std::string_view client = record.values[client_slot];
  std::optional<net::IpAddress> peer =
      client == "unix:" ? net::IpAddress::loopback() : net::IpAddress::parse(client);
  // A field that --field has chosen may be a whole X-Forwarded-For.
  if (!peer && client.find(',') != std::string_view::npos) {
    peer = net::IpAddress::parse(take_last(client, ','));
    peer = peer && set_->client_ip.trusts(*peer) ? set_->client_ip.walk(*peer, {&client, 1}) : peer;
  } else if (peer && !record.values[forwarded_slot].empty() && set_->client_ip.trusts(*peer)) {
    peer = set_->client_ip.walk(*peer, {&record.values[forwarded_slot], 1});
  }
  if (peer) {
    query_.set_ip(*peer);
  } else if (!client.empty()) {
    query_.set_client_name(client);
  }
}

void Lane::read_attributes(const Record& record) {
  for (policy::AttributeId id = policy::builtin_attributes; id < slots_.size(); ++id) {
    query_.set_attribute(id, record.values[slots_[id]]);
    for (const policy::Source& source : set_->attributes[id].sources) {
      if (source.kind == policy::Source::Kind::query && !query_.facts().has(id)) {
        const std::string_view args = record.values[query_slot];
        const std::vector<std::string> found =
            policy::in_query(args.empty() ? std::string(record.values[target_slot]) : "?" + std::string(args),
                             source.name)
                .all;
        query_.set_attribute(id, found.empty() ? "" : found.front());
      }
    }
  }
  query_.supply_parameters();
  for (policy::AttributeId id = policy::builtin_attributes; id < slots_.size(); ++id) {
    seen_[id] = seen_[id] || query_.facts().has(id);
  }
}

std::optional<Error> Lane::prepare_request(const Record& record) {
  had_requests_ = true;
  had_paths_ = had_paths_ || !record.values[target_slot].empty();
  query_.start(*set_);
  find_client(record);
  query_.add_request(record.values[method_slot], record.values[target_slot], record.values[host_slot]);
  for (policy::PolicyId id = 0; routeless_ && id < set_->policies.size(); ++id) {
    query_.add_policy(id);
  }
  if (slots_.size() > policy::builtin_attributes) {
    read_attributes(record);
  }
  store::Bill& bill = job_.bill;
  bill.clear();
  if (std::optional<Error> error = query_.add_to(bill)) {
    if (error->code == "missing_attribute") {
      error->message.resize(error->message.find(';'));
      error->message += query_.facts().ip
                            ? "; say where the log has it with --field, or give the policy fallback: ip"
                            : "; say where the log has the client with --field ip=NAME";
    }
    return error;
  }
  bill.time = record.time;
  const auto counts_slots = [](const store::Charge& charge) {
    return charge.rule.algorithm == algorithms::Algorithm::concurrency;
  };
  dropped_slots_ = std::erase_if(bill.charges, counts_slots) > 0 || dropped_slots_;
  // The proxy would give the charge back once it saw this status.
  if (const policy::Route* const own = route(); own != nullptr && !own->counted_statuses.empty()) {
    const std::optional<std::int64_t> status = parse_digits(record.values[status_slot]);
    const bool counts =
        !status || std::ranges::find(own->counted_statuses, *status) != own->counted_statuses.end();
    for (store::Charge& charge : bill.charges) {
      charge.peek = !counts && !charge.from_always && !charge.from_other_route;
    }
  }
  return std::nullopt;
}

std::optional<Error> Lane::decide(bool terse) {
  job_.terse = terse;
  decided_ = settles() ? worker_.amend(job_) : worker_.decide(job_);
  if (!decided_) {
    loop_.run_until([this] { return decided_; });
  }
  if (job_.bill.failure != store::Failure::none && engine_->options().redis) {
    return store_failure();
  }
  if (!settles() && !job_.ticket().empty()) {
    label_ticket();
  }
  return std::nullopt;
}

// A log cannot know the tickets that a replay makes, so a hold goes by its record's own `ticket`, or
// else by the record's number.
void Lane::label_ticket() {
  const json::Extras& extras = reader_.extras();
  if (holds_.size() >= next_pruning_) {
    std::erase_if(holds_,
                  [&](const auto& hold) { return hold.second.ends_at + greatest_disorder < extras.time; });
    next_pruning_ = 2 * holds_.size() + 1024;
  }
  std::string label = extras.ticket.empty() ? std::to_string(records_) : extras.ticket;
  holds_[label] = {.ticket = job_.bill.ticket, .ends_at = extras.time + check_.hold.value_or(Micros{})};
  job_.bill.ticket = std::move(label);
}

std::vector<std::string> Lane::notes() const {
  std::vector<std::string> notes;
  if (const std::uint64_t evictions = engine_->standing().evictions; evictions > 0) {
    notes.push_back(
        fmt::format("The memory store dropped {} live keys at store.max_keys, as the server would.",
                    with_commas(static_cast<std::int64_t>(evictions))));
  }
  if (!had_requests_) {
    return notes;
  }
  if (!had_paths_ && !routeless_) {
    notes.emplace_back(
        "No request had a path, so each was taken for /. If the log holds it, say where: --field path=NAME.");
  }
  if (routeless_) {
    notes.emplace_back("The policy file has no routes, so every policy was applied to every request.");
  }
  for (policy::AttributeId id = policy::builtin_attributes; id < slots_.size(); ++id) {
    const auto reads_it = [&](const policy::Policy& policy) {
      return std::ranges::count(policy.reads, id) > 0;
    };
    if (!seen_[id] && std::ranges::any_of(set_->policies, reads_it)) {
      notes.push_back(
          fmt::format("No request had the attribute '{0}'. If the log holds it, say where: --field {0}=NAME.",
                      set_->attributes[id].name));
    }
  }
  if (dropped_slots_) {
    notes.emplace_back("Concurrency limits were left out: the log does not say which requests overlapped.");
  }
  if (std::ranges::any_of(set_->routes.all(),
                          [](const policy::Route& route) { return !route.cost_header.empty(); })) {
    notes.emplace_back(
        "Routes with cost_from were charged their first cost: the log has no response headers.");
  }
  return notes;
}

}  // namespace penstock::replay
