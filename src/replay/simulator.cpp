#include "replay/simulator.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "identity/parameters.hpp"
#include "identity/request.hpp"
#include "policy/ticket.hpp"

namespace penstock::replay {
namespace {

constexpr Micros store_timeout = std::chrono::seconds{10};
constexpr Micros max_lateness = std::chrono::hours{1};

}  // namespace

Result<std::unique_ptr<Simulator>> Simulator::open(config::Config config, const FieldMap& field_map) {
  store::Options& store = config.store;
  store.snapshot.clear();
  store.memory.linger = max_lateness;
  if (store.redis) {
    store.redis->replay = true;
    store.redis->timeout = store_timeout;
    store.redis->prefix += ":replay:" + random_hex(8);
  }
  ASSIGN_OR_RETURN(std::unique_ptr<engine::Engine> engine,
                   engine::Engine::open(std::move(store), config.policies));
  std::unique_ptr<Simulator> simulator(new Simulator(config.policies, std::move(engine), field_map));
  simulator->worker_.await_store(store_timeout);
  if (simulator->engine_->stores().problem()) {
    return simulator->store_failure();
  }
  return simulator;
}

Simulator::Simulator(std::shared_ptr<const policy::PolicySet> policies,
                     std::unique_ptr<engine::Engine> engine, const FieldMap& field_map)
    : set_(std::move(policies)),
      engine_(std::move(engine)),
      worker_(*engine_, loop_),
      slots_(policy::builtin_attributes),
      seen_(set_->attributes.size()),
      routeless_(set_->routes.all().empty() && set_->always.empty()) {
  job_.on_done = [this] { decided_ = true; };
  engine_->stores().on_threshold = [this](const ThresholdEvent& /*event*/) { ++events_; };
  policy::open_hold(*set_, job_.start(), store_timeout, empty_ticket_);
  for (const policy::Attribute& attribute : std::span(set_->attributes).subspan(policy::builtin_attributes)) {
    slots_.push_back(field_map.slot_of(attribute.name));
  }
}

Error Simulator::store_failure() const {
  const store::StoreProblem unknown{.why = "a key is damaged, or it did not answer in time"};
  return {"store_unavailable", "the replay stopped, because its store failed: " +
                                   engine_->stores().problem().value_or(unknown).why};
}

std::optional<Error> Simulator::prepare(const Record& record) {
  ++records_;
  if (record.kind == Record::Kind::request) {
    return prepare_request(record);
  }
  if (record.kind == Record::Kind::check) {
    return prepare_check(record.text);
  }
  return Error{record.kind == Record::Kind::too_long ? "too_large" : "bad_json", std::string(record.text)};
}

std::optional<Error> Simulator::prepare_check(std::string_view text) {
  store::Transaction& transaction = job_.start();
  std::optional<Error> error = reader_.read(text, check_, json::Form::record);
  const json::Extras& extras = reader_.extras();
  if (!error && (extras.settles || extras.action == "renew")) {
    // A label that names no open hold changes nothing, like a ticket that has run out.
    const auto hold = holds_.find(extras.ticket);
    const std::string& ticket = hold != holds_.end() ? hold->second.ticket : empty_ticket_;
    error = extras.settles ? policy::read_ticket(*set_, ticket, {check_.cost, check_.units}, transaction)
                           : policy::read_renewal(*set_, ticket, check_.hold.value_or(Micros{}), transaction);
  } else if (!error) {
    // These are in the order of engine::Purpose.
    constexpr std::array<std::string_view, 4> actions{"", "usage", "reset", "refund"};
    const auto purpose =
        static_cast<engine::Purpose>(std::ranges::find(actions, extras.action) - actions.begin());
    error = job_.resolve(resolver_, *set_, check_, purpose);
  }
  transaction.time = extras.time;
  return error;
}

void Simulator::read_attributes(const Record& record) {
  for (policy::AttributeId id = policy::builtin_attributes; id < slots_.size(); ++id) {
    resolver_.set_attribute(id, record.values[slots_[id]]);
    for (const policy::Source& source : set_->attributes[id].sources) {
      if (source.kind == policy::Source::Kind::query && !resolver_.attribute_values().has(id)) {
        const std::string_view args = record.values[query_slot];
        const std::vector<std::string> found =
            identity::in_query(
                args.empty() ? std::string(record.values[target_slot]) : "?" + std::string(args), source.name)
                .all;
        if (!found.empty()) {
          resolver_.set_attribute(id,
                                  source.repeated == policy::Repeated::last ? found.back() : found.front());
        }
      }
    }
  }
  resolver_.supply_parameters();
  for (policy::AttributeId id = policy::builtin_attributes; id < slots_.size(); ++id) {
    seen_[id] = seen_[id] || resolver_.attribute_values().has(id);
  }
}

std::optional<Error> Simulator::prepare_request(const Record& record) {
  had_requests_ = true;
  had_paths_ = had_paths_ || !record.values[target_slot].empty();
  resolver_.start(*set_);
  const std::string_view client = record.values[client_slot];
  if (const std::optional<net::IpAddress> peer =
          identity::logged_client(set_->client_ip, client, record.values[forwarded_slot])) {
    resolver_.set_ip(*peer);
  } else if (!client.empty()) {
    resolver_.set_client_name(client);
  }
  resolver_.add_request(record.values[method_slot], record.values[target_slot], record.values[host_slot]);
  for (policy::PolicyId id = 0; routeless_ && id < set_->policies.size(); ++id) {
    resolver_.add_policy(id);
  }
  if (slots_.size() > policy::builtin_attributes) {
    read_attributes(record);
  }
  store::Transaction& transaction = job_.start();
  if (std::optional<Error> error = resolver_.add_to(transaction)) {
    if (!resolver_.missing_attribute().empty() && !record.text.empty() &&
        resolver_.missing_attribute_id() == policy::ip_attribute) {
      error->message = fmt::format(
          "{}; the client field holds {}, which is no address, forwarding chain or host name; name the "
          "right field with --field ip=NAME, or give the log's format with --format",
          resolver_.missing_attribute(), quote(record.text));
    } else if (!resolver_.missing_attribute().empty()) {
      error->message = resolver_.missing_attribute();
      error->message += resolver_.missing_attribute_id() == policy::ip_attribute
                            ? "; say where the log has the client with --field ip=NAME"
                            : "; say where the log has it with --field";
      error->message += resolver_.attribute_values().ip ? ", or give the policy fallback: ip" : "";
    }
    return error;
  }
  if (!record.text.empty() && bad_clients_++ == 0) {
    first_bad_client_ = quote(record.text);
  }
  transaction.time = record.time;
  for (std::size_t i = transaction.limits.size(); i-- > 0;) {
    if (!of(transaction.limits[i].rule).is_rate()) {
      transaction.limits.erase(i);
      dropped_concurrency_ = true;
    }
  }
  // The proxy would give the charge back once it saw this status.
  if (const policy::Route* const own = route(); own != nullptr && !own->counted_statuses.empty()) {
    const std::optional<std::int64_t> status = parse_digits(record.values[status_slot]);
    const bool counts =
        !status || std::ranges::find(own->counted_statuses, *status) != own->counted_statuses.end();
    for (store::LimitRequest& limit : transaction.limits) {
      const bool counts_every_request = limit.cost_source.from_always && limit.unit.empty();
      limit.peek = limit.peek || (!counts && !counts_every_request && !limit.cost_source.from_other_route);
    }
  }
  return std::nullopt;
}

std::optional<Error> Simulator::decide(bool brief_if_allowed) {
  job_.brief_if_allowed = brief_if_allowed && is_check();
  decided_ = worker_.run(job_);
  if (!decided_) {
    loop_.run_until([this] { return decided_; });
  }
  if (job_.failed() && engine_->stores().options.redis) {
    return store_failure();
  }
  if (is_check() && !job_.ticket().empty()) {
    label_ticket();
  } else if (job_.transaction().is<store::Renew>() && job_.outcome().changed) {
    note_renewal();
  }
  return std::nullopt;
}

void Simulator::note_renewal() {
  holds_.at(reader_.extras().ticket).ends_at = reader_.extras().time + check_.hold.value_or(Micros{});
}

// A log cannot know the tickets that a replay makes, so a hold goes by its record's own `ticket`, or
// else by the record's number.
void Simulator::label_ticket() {
  const json::Extras& extras = reader_.extras();
  if (holds_.size() >= next_pruning_) {
    std::erase_if(holds_, [&](const auto& hold) { return hold.second.ends_at + max_lateness < extras.time; });
    next_pruning_ = 2 * holds_.size() + 1024;
  }
  std::string label = extras.ticket.empty() ? std::to_string(records_) : extras.ticket;
  holds_[label] = {.ticket = std::string(job_.ticket()),
                   .ends_at = extras.time + check_.hold.value_or(Micros{})};
  job_.relabel_ticket(std::move(label));
}

std::vector<std::string> Simulator::notes() const {
  std::vector<std::string> notes;
  if (const std::uint64_t evictions = engine_->stores().memory.evictions(); evictions > 0) {
    notes.push_back(
        fmt::format("The memory store dropped {} live keys at store.max_keys, as the server would.",
                    with_commas(static_cast<std::int64_t>(evictions))));
  }
  if (events_ > 0) {
    notes.push_back(fmt::format("Threshold events that the server would have made: {}. None was sent.",
                                with_commas(events_)));
  }
  if (!had_requests_) {
    return notes;
  }
  if (!had_paths_ && !routeless_) {
    notes.emplace_back(
        "No request had a path, so each was taken for /. If the log holds it, say where: --field path=NAME.");
  }
  if (bad_clients_ > 0) {
    notes.push_back(fmt::format(
        "Requests that were decided without a client, since its field held no address or host name: {}. The "
        "first held {}.",
        with_commas(bad_clients_), first_bad_client_));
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
  if (dropped_concurrency_) {
    notes.emplace_back("Concurrency limits were left out: the log does not say which requests overlapped.");
  }
  if (std::ranges::any_of(set_->routes.all(), &policy::Route::reads_cost)) {
    notes.emplace_back(
        "Routes with cost_from or usage were charged their first cost: the log has no responses.");
  }
  return notes;
}

}  // namespace penstock::replay
