#include "config/config.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/file.hpp"
#include "config/advice.hpp"
#include "config/attributes.hpp"
#include "config/policy_compiler.hpp"
#include "config/policy_yaml.hpp"
#include "config/settings.hpp"
#include "config/traffic.hpp"

namespace penstock::config {
namespace {

// `specs` replaces the `policies` section, unless it is null.
Result<Config> read(const Node& root, const std::vector<PolicySpec>* specs, const std::string& path,
                    const Overrides& overrides) {
  // Keys that start with `x-` are a place for anchors.
  root.allow_keys("the file",
                  {"store", "listen", "server", "gateway", "proxy", "jwt", "client_ip", "headers",
                   "attributes", "policies", "always", "routes", "envoy", "resp", "log"},
                  "x-");
  Config config;
  const Context context{.folder = std::filesystem::path(path).parent_path(),
                        .overrides = overrides,
                        .files = overrides.files_read != nullptr ? *overrides.files_read : config.files};
  for (const std::string_view section : {"store", "listen", "server", "gateway", "proxy", "log"}) {
    config.settings_hash = config.settings_hash * 31 + section_of(root, section).hash();
  }
  policy::PolicySet set;
  if (std::optional<Error> error = read_store(root, context, config.store, set.fingerprinter)) {
    return *std::move(error);
  }
  if (std::optional<Error> error = read_server(root, context, config.server)) {
    return *std::move(error);
  }
  if (std::optional<Error> error = read_proxy(root, context, config.server)) {
    return *std::move(error);
  }
  read_log(root, config.log);
  const std::string password = config.store.redis ? config.store.redis->location.credentials.password : "";
  config.settings_hash += stable_hash(password);
  for (const auto& [name, listener] : config.server.listeners) {
    config.settings_hash = config.settings_hash * 31 + stable_hash(listener.token);
  }
  if (const Node* section = root.find("client_ip")) {
    read_client_ip(*section, context, set.client_ip);
  }
  if (const Node* section = root.find("headers")) {
    read_header_styles(*section, set.headers);
  }
  if (overrides.previous) {
    set.live = overrides.previous->live;
    set.fingerprinter = overrides.previous->fingerprinter;
  }
  read_attributes(root, context, set);
  if (overrides.read_envoy != nullptr) {
    if (std::optional<Error> error =
            overrides.read_envoy(section_of(root, "envoy"), context, set, config.warnings)) {
      return *std::move(error);
    }
  }
  read_settings(section_of(root, "resp"), "resp", {failure_mode_setting(set.resp_on_store_error)});
  std::vector<Warning> warnings;
  if (specs != nullptr) {
    compile_policies(*specs, set, warnings);
  } else {
    compile_policies(read_policies(section_of(root, "policies")), set, warnings);
  }
  const bool serves_envoy =
      overrides.read_envoy != nullptr ? set.envoy != nullptr : root.find("envoy") != nullptr;
  if (set.policies.empty() && !serves_envoy && !config.server.listeners.at("resp").address) {
    root.fail("the file has no policies; add one, such as policies: {api: {limits: {minute: 100/min}}}");
  }
  config.store.memory.reserves_room = std::ranges::any_of(set.policies, [](const policy::Policy& policy) {
    return !policy.shadow && policy.on_store_error != store::FailureMode::deny;
  });
  read_routes(root, set);
  advise_on_identity(root, set, config.server.listeners.at("proxy").address.has_value(), warnings);
  for (const Warning& warning : warnings) {
    config.warnings.push_back({located(path, warning.place), warning.message});
  }
  config.policies = std::make_shared<const policy::PolicySet>(std::move(set));
  config.files = context.files;
  return config;
}

}  // namespace

Result<Config> load_specs(const std::vector<PolicySpec>& specs, std::string yaml, const std::string& name,
                          const Overrides& overrides) {
  return read(Document(std::move(yaml)).root(), &specs, name, overrides);
}

Result<Config> load_text(std::string text, const std::string& path, const Overrides& overrides) {
  try {
    return read(Document(std::move(text)).root(), nullptr, path, overrides);
  } catch (const ConfigError& fault) {
    return Error{"bad_config", located(path, fault.place) + ": " + fault.what()};
  }
}

Result<Config> load_file(const std::string& path, const Overrides& overrides) {
  const FileStamp stamp = FileStamp::of(path);
  if (overrides.files_read != nullptr) {
    overrides.files_read->push_back(stamp);
  }
  Result<std::string> text = read_file(path, max_file_bytes);
  if (!text) {
    return text.error();
  }
  Result<Config> config = load_text(*std::move(text), path, overrides);
  if (config && overrides.files_read == nullptr) {
    config->files.push_back(stamp);
  }
  return config;
}

Result<Listener> load_admin_listener(const std::optional<std::string>& path,
                                     const std::optional<std::string>& address,
                                     const std::optional<std::string>& token) {
  Result<std::string> text = path ? read_file(*path, max_file_bytes) : std::string();
  if (!text) {
    return text.error();
  }
  std::vector<FileStamp> files;
  const Context context{
      .folder = std::filesystem::path(path.value_or("")).parent_path(), .overrides = {}, .files = files};
  Listener listener = default_listener("admin");
  try {
    const Document document(*std::move(text));
    if (const Node* node = section_of(document.root(), "listen").find("admin")) {
      read_listener(*node, context, !token, listener);
    }
  } catch (const ConfigError& fault) {
    return Error{"bad_config", located(path.value_or(""), fault.place) + ": " + fault.what()};
  }
  listener.token = token.value_or(listener.token);
  if (std::optional<Error> error = address ? set_address(*address, listener) : std::nullopt) {
    return *std::move(error);
  }
  return listener;
}

FileStamp FileStamp::of(const std::string& path) {
  struct stat status{};
  ::stat(path.c_str(), &status);
  if (const Result<std::vector<std::string>> files =
          S_ISDIR(status.st_mode) ? list_files(path) : Result<std::vector<std::string>>(Error{})) {
    std::string marks;
    for (const std::string& file : *files) {
      marks += fmt::format("{} {}\n", file, fmt::join(of(file).marks, " "));
    }
    return {.path = path, .marks = {static_cast<std::int64_t>(stable_hash(marks))}};
  }
  return {.path = path,
          .marks = {static_cast<std::int64_t>(status.st_dev), static_cast<std::int64_t>(status.st_ino),
                    status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
}

Result<Config> load_limit(std::string_view rate, const Overrides& overrides) {
  const PolicySpec only{.name = {"default"},
                        .limits = {{.name = {"default"}, .numbers = {.rate = Text{std::string(rate)}}}}};
  try {
    return load_specs({only}, "routes: [{match: /**, policies: [default]}]", "--limit", overrides);
  } catch (const ConfigError& error) {
    return Error{"bad_config", std::string("--limit: ") + error.what()};
  }
}

Result<policy::LimitValues> read_live_override(const policy::PolicySet& set, std::string_view policy,
                                               std::string_view limit, std::string numbers) {
  const Result<policy::PolicyId> id = set.find_policy(policy);
  const Result<const policy::Limit*> found = id ? set.policies[*id].find_limit(limit) : id.error();
  if (!found) {
    return found.error();
  }
  try {
    return compile_override(**found, read_changed_numbers(Document(std::move(numbers)).root()));
  } catch (const ConfigError& error) {
    return Error{"bad_limit", fmt::format("limit '{}' of policy '{}': {}", limit, policy, error.what())};
  }
}

}  // namespace penstock::config
