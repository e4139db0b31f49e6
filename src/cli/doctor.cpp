// `penstock doctor`: tries the store as `serve` would use it, and says what to change.

#include <algorithm>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "policy/summary.hpp"
#include "store/redis/inspection.hpp"
#include "store/redis/redis_store.hpp"
#include "store/stack.hpp"

namespace penstock::cli {
namespace {

using namespace std::chrono_literals;
using store::redis::Inspection;
using store::redis::Topology;

// The trials get this long, so that a server which is too far away can still show that it works.
constexpr Micros trial_timeout = 3s;

enum class Grade : std::uint8_t { ok, note, problem };

// A feature, and the grants that it needs. docs/reference/redis.md has the same table.
struct Feature {
  std::string_view name;
  std::string_view grants;
};

constexpr Feature any_check{"every check", "+time +mget +exists +setex"};
constexpr Feature sliding_log{"sliding_log", "+llen +lrange +lindex +rpush +lset +ltrim +expire"};
constexpr Feature holds{"holds and resets", "+del"};
constexpr Feature blocks{"a limit with block", "+zrangebyscore"};
constexpr Feature concurrency{"concurrency, and holds on a limit with block",
                              "+del +zadd +zrem +zrange +zrangebyscore +zremrangebyscore +expire +zcount"};
constexpr Feature reading_overrides{"reading live overrides and operators' blocks",
                                    "+hmget +hget +zrangebyscore"};
constexpr Feature writing_overrides{"writing live overrides and operators' blocks",
                                    "+hset +hdel +zadd +zrem +zscore"};
constexpr Feature resharding{"checks during resharding", "+asking"};
constexpr Feature replays{"penstock replay", "+scan +unlink"};

std::string in_milliseconds(Micros span) {
  if (span >= 1s) {
    return with_commas(ceil_millis(span)) + " ms";
  }
  return fmt::format("{:.4g} ms", static_cast<double>(span.count()) / 1000);
}

class Doctor {
 public:
  // `stores` holds the examined store as its default one, whatever its name in the file.
  Doctor(const config::Config& config, const store::NamedRedis& examined, store::SharedStores& stores)
      : policies_(*config.policies),
        id_(examined.name.empty() ? store::default_store : policies_.stores.ids.at(examined.name)),
        section_(examined.name.empty() ? "store" : "stores." + examined.name),
        stores_(stores),
        context_(*stores.redis),
        timeout_(examined.redis.timeout),
        stack_(stores, loop_, nullptr) {}

  void examine() {
    stack_.redis()->await_connection(trial_timeout);
    if (const std::optional<store::StoreProblem> problem = stores_.problem()) {
      report(Grade::problem, "connection", problem->why);
      if (problem->why.find("ACL") != std::string::npos) {
        report(Grade::problem, "ACL",
               fmt::format("to connect, grant +evalsha +script|load +time, and the keys ~{}:*",
                           context_.options.prefix));
      }
      return;
    }
    for (const net::Endpoint& server : stack_.redis()->masters()) {
      Result<Inspection> found = inspect(loop_, context_, server);
      report(found ? Grade::ok : Grade::problem, "connection",
             found ? fmt::format("{}, {}", server.to_string(),
                                 found->version.empty() ? "version not told" : found->version)
                   : found.error().message);
      if (found) {
        missing_grants_.insert(found->missing_grants.begin(), found->missing_grants.end());
        servers_.push_back(*std::move(found));
      }
    }
    if (servers_.empty()) {
      report(Grade::problem, "connection", "no master answered; check the URL and the network");
      return;
    }
    if (context_.options.location.topology != Topology::cluster && servers_.front().cluster_masters > 1) {
      report(Grade::problem, "topology",
             "this is one node of a Cluster; start the URL with redis+cluster://");
      return;
    }
    if (std::ranges::any_of(servers_, &Inspection::refuses_keys)) {
      report(Grade::problem, "ACL",
             fmt::format("grant the keys ~{}:*, or change {}.prefix", context_.options.prefix, section_));
      return;
    }
    check_grants();
    try_algorithms();
    check_topology();
    check_round_trip();
    check_eviction();
  }

  std::vector<Row> rows;
  bool has_problem = false;

 private:
  void report(Grade grade, std::string_view topic, const std::string& text) {
    constexpr std::array words{"ok", "note", "PROBLEM"};
    rows.push_back({words.at(static_cast<std::size_t>(grade)), std::string(topic), text});
    has_problem = has_problem || grade == Grade::problem;
  }

  // The feature's grants that are missing, with a space before each.
  [[nodiscard]] std::string missing_for(const Feature& feature) const {
    std::string missing;
    for (std::string_view rest = feature.grants; !rest.empty();) {
      if (const std::string_view grant = take_until(rest, ' '); missing_grants_.contains(grant)) {
        missing += fmt::format(" {}", grant);
      }
    }
    return missing;
  }

  static const Feature& feature_of(const algorithms::Description& algorithm) {
    if (algorithm.storage == algorithms::Storage::value) {
      return any_check;
    }
    return algorithm.is_rate() ? sliding_log : concurrency;
  }

  // Visits the limits that count in this store.
  void for_each_limit(const std::function<void(const policy::LimitSummary&)>& visit) const {
    policy::for_each_limit(policies_, [&](const policy::LimitSummary& limit) {
      if (limit.store_id == id_) {
        visit(limit);
      }
    });
  }

  void check_grants() {
    std::vector<const Feature*> in_use{&any_check, &resharding};
    for_each_limit([&](const policy::LimitSummary& limit) {
      in_use.push_back(&feature_of(of(limit.rule.value_or(algorithms::Rule{}))));
      if (limit.source != nullptr && !limit.source->block_steps.empty()) {
        in_use.push_back(&blocks);
      }
    });
    if (id_ == store::default_store && std::ranges::any_of(servers_, &Inspection::has_overrides)) {
      in_use.push_back(&reading_overrides);
    }
    const std::size_t rows_before = rows.size();
    for (const Feature* feature : {&any_check, &sliding_log, &holds, &blocks, &concurrency,
                                   &reading_overrides, &writing_overrides, &resharding, &replays}) {
      const std::string missing = missing_for(*feature);
      if (!missing.empty() &&
          (feature != &resharding || context_.options.location.topology == Topology::cluster)) {
        report(std::ranges::count(in_use, feature) > 0 ? Grade::problem : Grade::note, "ACL",
               fmt::format("for {}, grant{}", feature->name, missing));
      }
    }
    if (rows.size() == rows_before) {
      report(Grade::ok, "ACL", "every command is granted");
    }
  }

  // Starts a check of cost 2 on new subjects. Their keys expire within half a minute.
  store::Transaction& start_check(const algorithms::Description& algorithm, int subjects = 1) {
    const algorithms::Rule rule{.algorithm = algorithm.id, .count = 3, .window = 10s, .capacity = 3};
    store::Transaction& transaction = pending_.transaction();
    transaction.clear();
    for (int i = 0; i < subjects; ++i) {
      transaction.limits.add({.policy = "@doctor", .rule = rule, .cost = algorithm.is_rate() ? 2 : 1})
          .key.assign("@doctor", random_hex(8), store::Key::suffix_for("trial", rule));
    }
    return transaction;
  }

  // Returns whether the store answered. It has then also agreed with Penstock's own arithmetic.
  bool run() {
    bool done = false;
    pending_.on_complete([&] { done = true; });
    done = pending_.submit_to(stack_.top());
    loop_.run_until([&] { return done; });
    return pending_.outcome().failure == store::StoreFailure::none;
  }

  bool is_admitted() { return run() && pending_.outcome().limits[0].charged; }

  bool holds_and_settles(const algorithms::Description& algorithm) {
    store::Transaction& transaction = start_check(algorithm);
    transaction.hold = {.id = store::HoldId(random_hex(16)), .length = 10s};
    const bool admitted = is_admitted();
    transaction.operation = store::Settle{};
    transaction.limits[0].true_cost = 1;
    return admitted && run() && pending_.outcome().changed;
  }

  void report_trial(std::string_view name, bool works) {
    const store::StoreProblem unknown{.why = "it failed; the lines above this table say why"};
    report(works ? Grade::ok : Grade::problem, name,
           works ? "works" : stores_.problem().value_or(unknown).why);
  }

  void try_algorithms() {
    for (const algorithms::Definition& algorithm : algorithms::all()) {
      if (!algorithm.in_policies) {
        continue;
      }
      if (!missing_for(any_check).empty() || !missing_for(feature_of(algorithm)).empty()) {
        report(Grade::note, algorithm.name, "not tried, for lack of the grants above");
      } else if (algorithm.is_rate()) {
        start_check(algorithm);
        const bool admitted = is_admitted();
        report_trial(algorithm.name, admitted && run());  // The second check reads what the first one wrote.
      } else {
        report_trial(algorithm.name, holds_and_settles(algorithm));
      }
    }
    if (missing_for(any_check).empty() && missing_for(holds).empty()) {
      report_trial("hold", holds_and_settles(algorithms::definition(Algorithm::token_bucket)));
    } else {
      report(Grade::note, "hold", "not tried, for lack of the grants above");
    }
  }

  void check_topology() {
    const Topology topology = context_.options.location.topology;
    if (topology == Topology::cluster) {
      report(Grade::ok, "topology", fmt::format("a Cluster; masters: {}", servers_.size()));
      return;
    }
    // A check on several subjects shows whether the endpoint enforces slots.
    start_check(algorithms::definition(Algorithm::token_bucket), 4).charge().dry_run = true;
    run();
    const std::string kind =
        topology == Topology::sentinel ? "the master that Sentinel names" : "one endpoint";
    report(Grade::ok, "topology",
           kind + (context_.one_slot_a_call ? ", which enforces slots; each call keeps to one" : ""));
  }

  // A check over several slots takes one round trip to read them all, and then one for each.
  void check_round_trip() {
    std::set<std::string> subjects;
    for_each_limit([&](const policy::LimitSummary& limit) { subjects.insert(limit.per); });
    const int round_trips = context_.one_slot_a_call && subjects.size() > 1 ? 3 : 1;
    const Micros round_trip = std::ranges::max(servers_, {}, &Inspection::round_trip).round_trip;
    const Micros needed = round_trips * round_trip;
    std::string text = fmt::format("{}{}, against a {}.timeout of {}", in_milliseconds(round_trip),
                                   round_trips > 1 ? ", of which a check over two slots needs 3" : "",
                                   section_, in_milliseconds(timeout_));
    if (2 * needed <= timeout_) {
      report(Grade::ok, "round trip", text);
      return;
    }
    text += fmt::format("; set {}.timeout to {}ms or more", section_, ceil_millis(2 * needed));
    report(needed < timeout_ ? Grade::note : Grade::problem, "round trip", text);
  }

  void check_eviction() {
    for (const Inspection& server : servers_) {
      if (server.eviction_policy.empty()) {
        report(Grade::note, "eviction",
               "the server does not tell its maxmemory-policy, or +info is not granted; see that it is "
               "noeviction");
        return;
      }
      if (server.eviction_policy != "noeviction") {
        report(server.has_max_memory ? Grade::problem : Grade::note, "eviction",
               fmt::format(
                   "maxmemory-policy is {}, so a full server silently resets limits; set it to noeviction",
                   server.eviction_policy));
        return;
      }
    }
    report(Grade::ok, "eviction", "maxmemory-policy is noeviction");
  }

  const policy::PolicySet& policies_;
  store::StoreId id_;
  std::string section_;  // Where the file has the store's keys.
  store::SharedStores& stores_;
  store::redis::Context& context_;
  Micros timeout_;  // The one that `serve` would use.
  net::Loop loop_;
  store::Stack stack_;
  store::Pending pending_;
  std::vector<Inspection> servers_;
  std::set<std::string, std::less<>> missing_grants_;
};

}  // namespace

int doctor(Arguments arguments) {
  arguments.overrides.listening = false;
  if (!arguments.file && !arguments.limit) {
    arguments.limit = "100/min";  // A store can be tried without a policy.
  }
  const Result<config::Config> config = load(arguments);
  if (!config) {
    return fail(config.error().message);
  }
  std::vector<store::NamedRedis> stores = config->store.named;
  if (const std::optional<store::redis::Options>& redis = config->store.redis) {
    stores.insert(stores.begin(), {.name = "", .redis = *redis});
  }
  if (stores.empty()) {
    print(stdout,
          "The store is this process's memory, so there is no Redis to try. Give --store URL, or set "
          "store.url.");
    return finish_output();
  }
  bool has_problem = false;
  // Each store is tried as if it were the default one.
  for (const store::NamedRedis& one : stores) {
    store::Options options;
    options.redis.emplace(one.redis).timeout = std::max(one.redis.timeout, trial_timeout);
    const Result<std::unique_ptr<store::SharedStores>> shared = store::SharedStores::open(options);
    if (!shared) {
      return fail(shared.error().message);
    }
    Doctor doctor(*config, one, **shared);
    doctor.examine();
    if (!one.name.empty()) {
      print(stdout, fmt::format("\nStore '{}':", one.name));
    }
    print(stdout, trim(format_table(doctor.rows)));
    has_problem = has_problem || doctor.has_problem;
  }
  return std::max(finish_output(), has_problem ? 1 : 0);
}

}  // namespace penstock::cli
