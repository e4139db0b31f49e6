#include "config/values.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <utility>

#include "base/file.hpp"
#include "base/text.hpp"
#include "policy/rate.hpp"

namespace penstock::config {
namespace {

constexpr std::size_t max_secret_bytes = 4096;

}  // namespace

std::string Context::read(const Node& name, std::size_t max_bytes) const {
  const std::string path = folder / name.text("a file's path");
  files.push_back(FileStamp::of(path));
  return name.require(read_file(path, max_bytes));
}

const Node& section_of(const Node& parent, std::string_view key) {
  static const Node none;
  const Node* const section = parent.find(key);
  return section != nullptr ? *section : none;
}

void read_duration(const Node& section, std::string_view key, Micros& span, bool allow_zero) {
  if (const Node* node = section.find(key)) {
    span = node->require(policy::parse_duration(node->text(key), allow_zero));
  }
}

void read_path(const Node& section, std::string_view key, const Context& context, std::string& path) {
  if (const Node* node = section.find(key)) {
    if (node->text(key).empty()) {
      node->fail(fmt::format("{} is empty; give a file's path", key));
    }
    path = context.folder / node->text(key);
  }
}

void read_secret(const Node& section, const std::string& key, const Context& context, std::string& secret) {
  const Node* source = nullptr;
  for (const std::string_view suffix : {"", "_file", "_env"}) {
    const std::string name = key + std::string(suffix);
    const Node* const node = section.find(name);
    if (node == nullptr) {
      continue;
    }
    if (std::exchange(source, node) != nullptr) {
      node->fail(fmt::format("{0} is given twice; keep one of {0}, {0}_file and {0}_env", key));
    }
    secret = node->text(name);
    if (suffix == "_file") {
      secret = std::string(trim_unicode(context.read(*node, max_secret_bytes)));
    } else if (suffix == "_env") {
      const char* const value = std::getenv(secret.c_str());
      if (value == nullptr) {
        node->fail(fmt::format("the variable {} is not set; set it, or remove {}", quote(secret), name));
      }
      secret = value;
    }
    if (secret.empty()) {
      node->fail(fmt::format("{} gives an empty value; give a real one, or remove it", name));
    }
  }
}

net::TlsOptions read_tls(const Node& node, const Context& context) {
  net::TlsOptions tls;
  read_path(node, "ca_file", context, tls.ca_file);
  read_path(node, "cert_file", context, tls.cert_file);
  read_path(node, "key_file", context, tls.key_file);
  if (const Node* name = node.find("server_name")) {
    tls.server_name = name->text("server_name");
  }
  if (tls.cert_file.empty() != tls.key_file.empty()) {
    node.fail("a certificate and its key go together; give both cert_file and key_file");
  }
  return tls;
}

void read_failure_mode(const Node& section, store::FailureMode& mode) {
  if (const Node* node = section.find("on_store_error")) {
    mode = static_cast<store::FailureMode>(node->choice("on_store_error", store::failure_mode_names));
  }
}

std::string located(const std::string& path, Place place) {
  return fmt::format("{}:{}:{}", path, place.line, place.column);
}

std::optional<Error> set_address(std::string_view text, Listener& listener) {
  if (equal_ignoring_case(text, "off") || equal_ignoring_case(text, "false")) {
    listener.address.reset();
    return std::nullopt;
  }
  const Result<net::Endpoint> address = net::Endpoint::parse(text);
  if (!address) {
    return address.error();
  }
  listener.address = *address;
  return std::nullopt;
}

net::TlsOptions read_client_tls(const Node& node, const Context& context) {
  node.allow_keys("tls", {"ca_file", "cert_file", "key_file", "server_name"});
  return read_tls(node, context);
}

}  // namespace penstock::config
