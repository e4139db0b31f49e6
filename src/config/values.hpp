#pragma once

#include <filesystem>

#include "config/config.hpp"
#include "config/yaml.hpp"

// Kinds of value that several sections hold. Each reader leaves its result alone if the key is absent,
// and throws a Fault if the value is bad.
namespace penstock::config {

struct Context {
  std::filesystem::path folder;
  Overrides overrides;
  std::vector<FileStamp>& files;

  // The text of the file that `name` names, which is added to `files`.
  [[nodiscard]] std::string read(const Node& name, std::size_t max_bytes) const;
};

// An empty one, if it is absent.
const Node& section_of(const Node& parent, std::string_view key);

void read_duration(const Node& section, std::string_view key, Micros& span, bool allow_zero = false);
void read_path(const Node& section, std::string_view key, const Context& context, std::string& path);

// The value of `key`, of the file that `key_file` names, or of the variable that `key_env` names.
void read_secret(const Node& section, const std::string& key, const Context& context, std::string& secret);

net::TlsOptions read_tls(const Node& node, const Context& context);
net::TlsOptions read_client_tls(const Node& node, const Context& context);

void read_failure_mode(const Node& section, store::FailureMode& mode);

// `file:line:column`
std::string located(const std::string& path, Place place);

// An address, or `off`.
std::optional<Error> set_address(std::string_view text, Listener& listener);

}  // namespace penstock::config
