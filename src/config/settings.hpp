#pragma once

#include "config/values.hpp"

// Reads the process settings. A mistake in the file throws a ConfigError; one in the overrides is returned.
namespace penstock::config {

std::optional<Error> read_store(const Node& root, const Context& context, store::Options& options,
                                Fingerprinter& fingerprinter);

Listener default_listener(std::string_view name);

void read_listener(const Node& node, const Context& context, bool read_token, Listener& listener);

// `listen`, `server` and `gateway`.
std::optional<Error> read_server(const Node& root, const Context& context, Server& server);

void read_log(const Node& root, Log& log);

// `proxy`, once the listeners are known.
std::optional<Error> read_proxy(const Node& root, const Context& context, Server& server);

}  // namespace penstock::config
