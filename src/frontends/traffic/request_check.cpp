#include "frontends/traffic/request_check.hpp"

#include <utility>

#include "policy/remote_keys.hpp"
#include "server/identity_fetcher.hpp"

namespace penstock::server::traffic {
namespace {

bool refuses(const store::LimitRequest& limit, const store::LimitResult& result) {
  return limit.enforced() && result.read && (!result.allowed || result.is_banned());
}

// A public peer that names another client is most likely lying. A private one is most likely a balancer.
bool is_from_unlisted_proxy(const identity::Request& request, const policy::ClientIp& client_ip) {
  static const policy::ClientIp private_networks{.trusted_proxies = policy::named_ranges("private")};
  const std::string_view named = request.via_trusted ? "" : request.head.value(client_ip.header);
  return !named.empty() && private_networks.trusts(request.client) &&
         policy::parse_hop(named) != request.client;
}

}  // namespace

RequestCheck::RequestCheck(ThreadContext& context, Owner& owner, std::optional<Micros> max_wait_for_keys)
    : context_(context), owner_(owner), max_wait_for_keys_(max_wait_for_keys) {
  job_.on_done = [this] { on_job_done(); };
}

void RequestCheck::start(const identity::Request& request) {
  if (!request.unreadable_hop.empty()) {
    context_.metrics().identity.unreadable_addresses.raise_with("the last was", request.unreadable_hop);
  }
  if (is_from_unlisted_proxy(request, context_.policies().client_ip)) {
    std::string peer;
    request.client.append_to(peer);
    context_.metrics().identity.ignored_addresses.raise_with("the last peer was", peer);
  }
  context_.start(job_);
  remote_.reset();
  has_previewed_ = false;
  keys_asked_at_.reset();
  has_joined_fetch_ = false;
  resolve(request);
}

// Every pass uses the policy set that the request began with.
void RequestCheck::resolve(const identity::Request& request) {
  policy::Resolver& resolver = context_.scratch().resolver;
  std::optional<http::RequestError> rejection =
      resolve_request(request, *job_.policies(), resolver, remote_, job_.transaction());
  if (remote_.findings.checked_token) {
    ++context_.metrics().identity.token_verifications;
  }
  if (std::optional<Error> error = rejection ? std::nullopt : owner_.prepare(job_, resolver.own_route())) {
    rejection = identity::for_operator(*std::move(error));
  }
  if (rejection) {
    count_findings();
    owner_.on_rejected(*rejection);
  } else if (remote_.is_complete()) {
    count_findings();
    run(Stage::deciding);
  } else if (std::exchange(has_previewed_, true)) {
    make_calls();
  } else {
    request_.emplace(request);
    job_.transaction().charge().dry_run = true;
    job_.is_query = true;
    run(Stage::previewing);
  }
}

void RequestCheck::run(Stage stage) {
  stage_ = stage;
  if (context_.worker().run(job_)) {
    on_job_done();
  }
}

void RequestCheck::on_job_done() {
  switch (stage_) {
    case Stage::previewing:
      on_previewed();
      break;
    case Stage::starting_block:
      if (!job_.verdict.allowed()) {
        refuse_without_call();
      } else if (job_.failed()) {
        make_calls();  // The store failed open, so there is no known charge to take back.
      } else {
        job_.transaction().operation = store::Credit{};
        run(Stage::crediting);
      }
      break;
    case Stage::crediting:
      make_calls();
      break;
    case Stage::deciding:
      owner_.on_decided();
      break;
  }
}

void RequestCheck::on_previewed() {
  if (job_.verdict.allowed()) {
    make_calls();
    return;
  }
  store::LimitList& limits = job_.transaction().limits;
  const auto& results = job_.outcome().limits;
  const auto is_blocked_by_operator = [](const store::LimitRequest& limit) {
    return limit.operator_block > Micros::zero();
  };
  if (std::ranges::none_of(results, &store::LimitResult::starts_block) ||
      std::ranges::any_of(limits, is_blocked_by_operator)) {
    refuse_without_call();
    return;
  }
  // A dry run starts no block, so the rate limits that refused are checked once more, for real.
  for (std::size_t i = limits.size(); i-- > 0;) {
    if (!refuses(limits[i], results[i]) || !of(limits[i].rule).is_rate()) {
      limits.erase(i);
    }
  }
  job_.transaction().hold.reset();
  job_.transaction().charge().dry_run = false;
  run(Stage::starting_block);
}

void RequestCheck::refuse_without_call() {
  count_findings();
  context_.worker().record(job_);
  owner_.on_decided();
}

RequestCheck::PostBack RequestCheck::post_back_during_wait() {
  return [&loop = context_.loop(), wait = std::weak_ptr(wait_)](std::function<void()> work) {
    loop.post([wait, work = std::move(work)] {
      if (!wait.expired()) {
        work();
      }
    });
  };
}

// Keys come before lookups, since a lookup may depend on a claim.
void RequestCheck::make_calls() {
  wait_ = std::make_shared<Wait>();
  const policy::PolicySet& set = *job_.policies();
  Micros longest_wait = max_wait_for_keys_.value_or(Micros{});
  if (set.jwt.jwks && remote_.findings.needs_new_keys) {
    keys_asked_at_ = keys_asked_at_.value_or(Monotonic::now());
    ask_for_keys(*set.jwt.jwks);
  } else {
    for (std::size_t i = 0; i < remote_.lookups.size(); ++i) {
      if (!remote_.lookups[i].answer) {
        longest_wait = std::max(longest_wait, set.lookups[remote_.lookups[i].index].settings.timeout);
        ask_app(i);
      }
    }
  }
  if (max_wait_for_keys_ && keys_asked_at_) {
    timer_ = std::make_unique<net::Timer>(context_.loop(), [this] { stop_waiting(); });
    timer_->start(*keys_asked_at_ + longest_wait);
  }
}

void RequestCheck::ask_for_keys(const policy::JwksSource& source) {
  using FetchDecision = policy::RemoteKeys::FetchDecision;
  ++wait_->open_calls;
  const auto on_fetched = [this, post = post_back_during_wait()] { post([this] { on_call_ended(); }); };
  const FetchDecision decision = source.keys->request(Monotonic::now(), on_fetched);
  // A fetch that was already under way may predate the rotation, so after it the request may ask once more.
  remote_.may_wait_for_keys = decision == FetchDecision::joined && !std::exchange(has_joined_fetch_, true);
  if (decision == FetchDecision::must_fetch) {
    context_.fetcher().fetch_keys(job_.policies());
  } else if (decision == FetchDecision::refused) {
    on_fetched();
  }
}

void RequestCheck::ask_app(std::size_t position) {
  ++wait_->open_calls;
  const identity::RemoteValues::Lookup& wanted = remote_.lookups[position];
  const policy::PolicySet& set = *job_.policies();
  const policy::Lookup& lookup = set.lookups[wanted.index];
  const auto on_answer = [this, position,
                          post = post_back_during_wait()](const policy::LookupAnswer& answer) {
    post([this, position, answer] {
      remote_.lookups[position].answer = answer;
      on_call_ended();
    });
  };
  const net::IpAddress client = request_ ? request_->client : net::IpAddress();
  const net::IpAddress network = client.is_v4() ? client : client.masked(set.client_ip.ipv6_prefix);
  if (lookup.cache->request(wanted.key, network, lookup.settings, Monotonic::now(), on_answer)) {
    context_.fetcher().look_up(job_.policies(), wanted.index, wanted.key);
  }
}

void RequestCheck::on_call_ended() {
  if (--wait_->open_calls == 0) {
    resolve_again();
  }
}

void RequestCheck::stop_waiting() {
  remote_.may_wait_for_keys = false;
  for (identity::RemoteValues::Lookup& wanted : remote_.lookups) {
    const policy::Lookup& lookup = job_.policies()->lookups[wanted.index];
    if (!wanted.answer && !remote_.findings.needs_new_keys) {
      wanted.answer = lookup.cache->find_stale(wanted.key, lookup.settings, Monotonic::now());
    }
  }
  resolve_again();
}

void RequestCheck::resolve_again() {
  wait_.reset();
  timer_.reset();
  job_.start();
  // This is a copy, since the owner may start its next request, which replaces `request_`.
  if (const std::optional<identity::Request> request = request_) {
    resolve(*request);
  }
}

void RequestCheck::count_findings() const {
  using Quality = policy::LookupAnswer::Quality;
  const identity::RemoteValues::Findings& findings = remote_.findings;
  IdentityMetrics& metrics = context_.metrics().identity;
  if (findings.token_failure && !findings.needs_new_keys) {
    metrics.token_failures.at(static_cast<std::size_t>(*findings.token_failure)).raise();
  }
  if (findings.worst_answer == Quality::stale) {
    metrics.stale_lookups.raise();
  } else if (findings.worst_answer == Quality::failed) {
    metrics.failed_lookups.raise();
  } else if (findings.worst_answer == Quality::over_budget) {
    metrics.skipped_lookups.raise();
  }
  if (!findings.unusable_attribute.empty()) {
    metrics.unusable_attributes.raise_with("the last in attribute", findings.unusable_attribute);
  }
}

}  // namespace penstock::server::traffic
