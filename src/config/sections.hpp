#pragma once

#include "config/policy_compiler.hpp"
#include "config/policy_yaml.hpp"
#include "config/values.hpp"

// The readers of the file's sections, which config.cpp calls in turn. A mistake in the file throws a
// ConfigError; one in the overrides is returned.
namespace penstock::config {

// Reads the sections that a reload leaves alone, and sets `config.settings_hash`. See settings.cpp.
std::optional<Error> read_process_settings(const Node& root, const Context& context, Config& config,
                                           policy::PolicySet& set);

// Reads `store` and `stores`, and gives the policy set their names and the hashing of secrets. See
// stores.cpp.
std::optional<Error> read_stores(const Node& root, const Context& context, store::Options& options,
                                 policy::PolicySet& set);

// Reads `attributes`, with `jwt` and `lookups`. See attributes.cpp.
void read_attributes(const Node& root, const Context& context, policy::PolicySet& set,
                     std::vector<Warning>& warnings);
std::vector<policy::Source> read_source_list(const Node& list, policy::PolicySet& set);
const std::string& read_header_name(const Node& node);

// See jwt.cpp.
void read_jwt(const Node& section, const Context& context, policy::PolicySet& set,
              std::vector<Warning>& warnings);

// Attributes and lookups name each other, so the first is called before the attributes are read, and the
// second after. See lookups.cpp.
void declare_lookups(const Node& section, const Context& context, policy::PolicySet& set,
                     std::vector<Warning>& warnings);
void complete_lookups(const Node& section, const Context& context, policy::PolicySet& set,
                      std::vector<Warning>& warnings);

// These read how clients are answered. The policies come before their refusals. See responses.cpp.
void read_header_styles(const Node& section, policy::HeaderStyles& styles);
void read_refusals(const Node& root, policy::PolicySet& set, std::vector<Warning>& warnings);
policy::Cors read_cors(const Node& section);

// These read how HTTP traffic maps to policies, so the policies come before the routes. See traffic.cpp.
void read_client_ip(const Node& section, const Context& context, policy::ClientIp& client_ip);
void read_routes(const Node& root, policy::PolicySet& set);

// Warns of each route that earlier ones hide.
void advise_on_routes(const Node& root, const policy::PolicySet& set, std::vector<Warning>& warnings);

// Warns of the ways in which a client could dodge the routes' limits. `root` has been read into `set`.
void advise_on_identity(const Node& root, const policy::PolicySet& set, bool proxying,
                        std::vector<Warning>& warnings);

// Warns of units, thresholds, events and stores that are set and have no effect. See quota_advice.cpp.
void advise_on_quotas(const Node& root, const policy::PolicySet& set, std::vector<Warning>& warnings);

}  // namespace penstock::config
