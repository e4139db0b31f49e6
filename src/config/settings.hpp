#pragma once

#include <filesystem>

#include "config/config.hpp"
#include "config/yaml.hpp"

// The sections that set up the process. Each throws a Fault for the file's mistakes, and returns an
// error for those of the overrides.
namespace penstock::config {

struct Context {
  std::filesystem::path folder;
  Overrides overrides;
};

std::optional<Error> read_store(const Node& root, const Context& context, store::Options& options,
                                Fingerprinter& fingerprinter);

// `listen`, `server` and `gateway`.
std::optional<Error> read_server(const Node& root, const Context& context, Server& server);

}  // namespace penstock::config
