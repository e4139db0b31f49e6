#include "targets.hpp"

#include <sys/mman.h>

#include <iostream>

#include "base/text.hpp"
#include "frontends/envoy/config_files.hpp"
#include "frontends/json/write.hpp"
#include "identity/json_field.hpp"

namespace penstock::fuzz {
namespace {

const char* const policy_text = R"(
store: {max_keys: 500}
log: {refusals_per_minute: 0}
headers: [x-ratelimit, ietf-12]
client_ip: {trusted_proxies: [private]}
jwt: {secret: 0123456789abcdef0123456789abcdef}
attributes:
  tenant: {from: [{header: X-Tenant}, {cookie: t}, {query: t}, {param: t}, {claim: sub}], repeated: last}
  email: {fold_case: true, from: [{form: email}, {json: user.email}]}
policies:
  api:
    per: tenant
    fallback: ip
    limits:
      a: 5/s
      b: {rate: 9/day, algorithm: fixed_window, timezone: Europe/Berlin}
      c: {rate: 5/s, algorithm: sliding_log, block: [1s, 2s]}
    overrides: [{when: {ip: 10.0.0.0/8}, limits: {a: 50/s}}]
  login: {per: email, fallback: ip, on_store_error: deny, limits: {a: {rate: 5/s, algorithm: sliding_counter}}}
  sold: {per: global, limits: {a: {rate: 9/month, algorithm: fixed_window, unit: tokens, overage: 5, notify: [50%], anchor_from: since}}}
  pace: {per: global, mode: shadow, limits: {a: {rate: 9/s, algorithm: leaky_bucket, queue: 3}}}
  slots: {per: global, limits: {a: {algorithm: concurrency, max: 2}}}
routes:
  - {match: POST /login, policies: [login], count: [401]}
  - {match: "/t/{t}/**/x", policies: [api], cost: 2}
  - {match: "/m/{t}:*.js", policies: [api]}
  - {match: /**, policies: [api, pace]}
refusal: {body: '{"limit": "{limit}", "wait": {retry_after}}'}
)";

const char* const envoy_text = R"(
domain: d
descriptors:
  - {key: a, rate_limit: {unit: second, requests_per_unit: 5, name: n}}
  - {key: b, shadow_mode: true, rate_limit: {unit: second, requests_per_unit: 5, algorithm: sliding_log}}
  - key: c
    value: x*y
    share_threshold: true
    descriptors: [{key: a, rate_limit: {unit: week, requests_per_unit: 9, burst: 3, replaces: [{name: n}]}}]
)";

template <typename T>
T must(Result<T> result) {
  require(result.has_value(), result ? "" : result.error().message);
  return *std::move(result);
}

}  // namespace

const std::map<std::string_view, Target>& targets() {
  static const std::map<std::string_view, Target> all{{"http", http},
                                                      {"resp", resp},
                                                      {"grpc", grpc},
                                                      {"envoy_request", envoy_request},
                                                      {"check", check},
                                                      {"address", address},
                                                      {"path", path},
                                                      {"jwt", jwt},
                                                      {"ticket", ticket},
                                                      {"policy", policy_file},
                                                      {"envoy", envoy_file},
                                                      {"snapshot", snapshot},
                                                      {"logs", logs},
                                                      {"usage", usage},
                                                      {"admin_look_up", admin_look_up},
                                                      {"refusal_report", refusal_report},
                                                      {"policy_tests", policy_test_file}};
  return all;
}

void require(bool promise, std::string_view what) {
  if (!promise) {
    std::cout << "broken: " << what << '\n' << std::flush;
    std::abort();
  }
}

TempFile::TempFile(std::string_view bytes) : file_(::memfd_create("input", MFD_CLOEXEC)) {
  require(std::cmp_equal(::write(file_.get(), bytes.data(), bytes.size()), bytes.size()), "writing a file");
}

server::ThreadContext& context() {
  static const config::Config config = must(config::load_text(
      policy_text, "policy",
      {.envoy_config = TempFile(envoy_text).path(), .read_envoy = server::envoy::read_files}));
  static const std::unique_ptr<engine::Engine> engine =
      must(engine::Engine::open(config.store, config.policies));
  static server::ServerMetrics metrics;
  static server::ThreadContext made(config, *engine, metrics);
  return made;
}

void decide(engine::Job& job) {
  context().worker().run(job);
  if (!job.transaction().is<store::Charge>()) {
    return;
  }
  std::string answer;
  json::append_decision(answer, job, context().policies(), context().scratch().header_lines);
  require(identity::find_json_field(answer, "allowed", false).readable && is_utf8(answer),
          "a decision is JSON");
}

}  // namespace penstock::fuzz
