#pragma once

#include "config/values.hpp"

// The sections that set up the process. Each throws a Fault for the file's mistakes, and returns an
// error for those of the overrides.
namespace penstock::config {

std::optional<Error> read_store(const Node& root, const Context& context, store::Options& options,
                                Fingerprinter& fingerprinter);

void read_listener(const Node& node, const Context& context, bool read_token, Listener& listener);

// `listen`, `server` and `gateway`.
std::optional<Error> read_server(const Node& root, const Context& context, Server& server);

void read_log(const Node& root, Log& log);

// `proxy` and `listen.proxy`.
std::optional<Error> read_proxy(const Node& root, const Context& context, Proxy& proxy);

}  // namespace penstock::config
