#include "config/config.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/file.hpp"
#include "config/sections.hpp"

namespace penstock::config {
namespace {

net::HttpService read_events(const Node& section, const Context& context, std::vector<Warning>& warnings) {
  section.allow_keys("events", {"url", "timeout", "tls", "token", "token_file", "token_env"});
  if (section.find("url") == nullptr) {
    section.fail(R"(events has no url; write it like {url: "http://127.0.0.1:3000/quota-events"})");
  }
  net::HttpService service = read_service(section_of(section, "url"), section.find("tls"), context, warnings);
  service.timeout = std::chrono::seconds{5};
  duration_setting("timeout", service.timeout).read(section);
  read_bearer_token(section, context, service);
  return service;
}

std::string short_hash(std::string_view text) { return sha256_hex(text).substr(0, 16); }

// `specs` replaces the `policies` section, unless it is null.
Result<Config> read_config(const Node& root, const std::vector<PolicySpec>* specs, const std::string& path,
                           const Overrides& overrides, std::string file_hash) {
  // Keys that start with `x-` are a place for anchors.
  root.allow_keys("the file", {"store",         "listen",    "server",  "gateway",    "proxy",
                               "jwt",           "client_ip", "headers", "attributes", "policies",
                               "always",        "routes",    "envoy",   "resp",       "log",
                               "inline_limits", "lookups",   "refusal", "cors",       "method_overrides",
                               "stores",        "events"},
                  "x-");
  Config config;
  std::vector<Warning> warnings;
  std::vector<Warning> unchecked;
  const Context context{.folder = std::filesystem::path(path).parent_path(),
                        .overrides = overrides,
                        .files = overrides.files_read != nullptr ? *overrides.files_read : config.files,
                        .warnings = &warnings,
                        .unchecked = overrides.reads_secrets ? nullptr : &unchecked};
  policy::PolicySet set;
  set.file_hash = std::move(file_hash);
  RETURN_IF_ERROR(read_process_settings(root, context, config, set));
  read_client_ip(section_of(root, "client_ip"), context, set.client_ip);
  if (const Node* section = root.find("headers")) {
    read_header_styles(*section, set.headers);
  }
  if (overrides.previous) {
    set.live = overrides.previous->live;
    set.stores = overrides.previous->stores;
    set.fingerprinter = overrides.previous->fingerprinter;
  }
  if (const Node* section = root.find("cors")) {
    set.cors = read_cors(*section);
  }
  if (const Node* flag = root.find("method_overrides")) {
    set.method_overrides = flag->flag("method_overrides");
  }
  read_attributes(root, context, set, warnings);
  if (const Node* section = root.find("events")) {
    set.events = read_events(*section, context, warnings);
  }
  if (overrides.read_envoy != nullptr) {
    RETURN_IF_ERROR(overrides.read_envoy(section_of(root, "envoy"), context, set, config.warnings));
  }
  read_settings(section_of(root, "resp"), "resp", {failure_mode_setting(set.resp_on_store_error)});
  compile_policies(specs != nullptr ? *specs : read_policies(section_of(root, "policies")), set, warnings);
  const bool serves_envoy =
      overrides.read_envoy != nullptr ? set.envoy != nullptr : root.find("envoy") != nullptr;
  // A file that has lost its policies must not pass for one that serves only inline limits.
  const Node* const inline_limits = root.find("inline_limits");
  set.allows_inline_limits = inline_limits == nullptr || inline_limits->flag("inline_limits");
  const bool asks_for_inline_limits = inline_limits != nullptr && set.allows_inline_limits;
  if (set.policies.empty() && !asks_for_inline_limits && !serves_envoy &&
      !config.server.listeners.at("resp").address) {
    root.fail(
        "the file has no policies; add one, such as policies: {api: {limits: {minute: 100/min}}}, or say "
        "inline_limits: true");
  }
  set.serves_throttles = config.server.listeners.at("resp").address.has_value();
  read_refusals(root, set, warnings);
  read_routes(root, set);
  advise_on_routes(root, set, warnings);
  advise_on_identity(root, set, config.server.listeners.at("proxy").address.has_value(), warnings);
  advise_on_quotas(root, set, warnings);
  for (const Warning& warning : warnings) {
    config.warnings.push_back({located(path, warning.place), warning.message});
  }
  std::ranges::stable_sort(unchecked, {},
                           [](const Warning& note) { return std::pair{note.place.line, note.place.column}; });
  for (const Warning& note : unchecked) {
    config.unchecked.push_back({located(path, note.place), note.message});
  }
  config.policies = std::make_shared<const policy::PolicySet>(std::move(set));
  config.files = context.files;
  return config;
}

}  // namespace

Result<Config> load_specs(const std::vector<PolicySpec>& specs, std::string yaml, const std::string& name,
                          const Overrides& overrides) {
  std::string hash = short_hash(yaml);
  return read_config(Document(std::move(yaml)).root(), &specs, name, overrides, std::move(hash));
}

Result<Config> load_text(std::string text, const std::string& path, const Overrides& overrides) {
  try {
    std::string hash = short_hash(text);
    return read_config(Document(std::move(text)).root(), nullptr, path, overrides, std::move(hash));
  } catch (const ConfigError& error) {
    return make_error("bad_config", "{}: {}", located(path, error.place), error.what());
  }
}

Result<Config> load_file(const std::string& path, const Overrides& overrides) {
  const FileStamp stamp = FileStamp::of(path);
  if (overrides.files_read != nullptr) {
    overrides.files_read->push_back(stamp);
  }
  ASSIGN_OR_RETURN(std::string text, read_file(path, max_file_bytes));
  Result<Config> config = load_text(std::move(text), path, overrides);
  if (config && overrides.files_read == nullptr) {
    config->files.push_back(stamp);
  }
  return config;
}

FileStamp FileStamp::of(const std::string& path) {
  struct stat status{};
  ::stat(path.c_str(), &status);
  if (const Result<std::vector<std::string>> files =
          S_ISDIR(status.st_mode) ? list_files(path) : Result<std::vector<std::string>>(Error{})) {
    std::string listing;
    for (const std::string& file : *files) {
      listing += fmt::format("{} {}\n", file, fmt::join(of(file).version, " "));
    }
    return {.path = path, .version = {static_cast<std::int64_t>(stable_hash(listing))}};
  }
  return {.path = path,
          .version = {static_cast<std::int64_t>(status.st_dev), static_cast<std::int64_t>(status.st_ino),
                      status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
}

Result<Config> load_limit(std::string_view rate, const Overrides& overrides) {
  const PolicySpec only{.name = {"default"},
                        .limits = {{.name = {"default"}, .numbers = {.rate = Text{std::string(rate)}}}}};
  try {
    const std::vector<PolicySpec> specs{only};
    return read_config(Document("routes: [{match: /**, policies: [default]}]").root(), &specs, "--limit",
                       overrides, short_hash(rate));
  } catch (const ConfigError& error) {
    return make_error("bad_config", "--limit: {}", error.what());
  }
}

Result<policy::LimitValues> read_live_override(const policy::PolicySet& set, std::string_view policy,
                                               std::string_view limit, std::string numbers) {
  ASSIGN_OR_RETURN(const policy::PolicyId id, set.find_policy(policy));
  ASSIGN_OR_RETURN(const policy::Limit* const found, set.policies[id].find_limit(limit));
  try {
    return compile_override(*found, read_override_numbers(Document(std::move(numbers)).root()));
  } catch (const ConfigError& error) {
    return make_error("bad_limit", "limit '{}' of policy '{}': {}", limit, policy, error.what());
  }
}

}  // namespace penstock::config
