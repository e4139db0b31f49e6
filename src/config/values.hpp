#pragma once

#include <filesystem>
#include <functional>

#include "config/config.hpp"
#include "config/yaml.hpp"

// Readers that several sections share. Each leaves its result alone if the key is absent, and throws a
// ConfigError if the value is bad.
namespace penstock::config {

struct Context {
  std::filesystem::path folder;
  Overrides overrides;
  std::vector<FileStamp>& files;
  std::vector<Warning>* warnings = nullptr;
  std::vector<Warning>* unchecked = nullptr;  // Set if secrets are not read.

  // If secrets are not read, this notes that `what` went unchecked, and returns true.
  [[nodiscard]] bool skips_secret(Place place, std::string what) const;

  // Reads the file that `name` names, and adds it to `files`.
  [[nodiscard]] std::string read(const Node& name, std::size_t max_bytes) const;
};

// Returns an empty section if the key is absent.
const Node& section_of(const Node& parent, std::string_view key);

// Declares one key of a section, and how its value is read.
struct Setting {
  std::vector<std::string> keys;  // A secret has three spellings.
  std::function<void(const Node& section)> read;
};

// Refuses any key that is not declared, and then reads the settings in their order.
void read_settings(const Node& section, std::string_view what, const std::vector<Setting>& settings);

// `read` is called with the key's value, if the key is there.
Setting setting(const std::string& key, std::function<void(const Node& value)> read);
Setting duration_setting(const std::string& key, Micros& span, bool allow_zero = false);
Setting size_setting(const std::string& key, std::int64_t& bytes);
Setting path_setting(const std::string& key, const Context& context, std::string& path);
Setting failure_mode_setting(store::FailureMode& mode);

template <typename Integer>
Setting number_setting(const std::string& key, Integer& number, std::int64_t least, std::int64_t most) {
  return setting(key, [=, &number](const Node& value) {
    number = static_cast<Integer>(value.number(key, least, most));
  });
}

// Reads the value of `key`, of the file that `key_file` names, or of the variable that `key_env` names.
// Where the context skips a file or a variable, the secret is a stand-in that is valid for every use.
void read_secret(const Node& section, const std::string& key, const Context& context, std::string& secret);

// The secret is read only if `wanted` is true by the time its turn comes. `file` gets the path, if it has
// one.
Setting secret_setting(const std::string& key, const Context& context, std::string& secret,
                       const bool& wanted, std::string* file = nullptr);

// Only a client may give `server_name`.
net::TlsOptions read_tls(const Node& node, const Context& context, bool for_client);

// Reads a URL that Penstock calls, with its `tls` section, which may be null. It sets no timeout.
net::HttpService read_service(const Node& url, const Node* tls, const Context& context,
                              std::vector<Warning>& warnings);

// Reads the section's `token`, unless no listener will open.
void read_bearer_token(const Node& section, const Context& context, net::HttpService& service);

// Formats a place as `file:line:column`.
std::string located(const std::string& path, Place place);

}  // namespace penstock::config
