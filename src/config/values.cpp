#include "config/values.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/file.hpp"
#include "base/text.hpp"
#include "policy/rate.hpp"

namespace penstock::config {

std::string Context::read(const Node& name, std::size_t max_bytes) const {
  const std::string path = folder / name.text("a file's path");
  files.push_back(FileStamp::of(path));
  return name.require(read_file(path, max_bytes));
}

bool Context::skips_secret(Place place, std::string what) const {
  if (unchecked != nullptr) {
    unchecked->push_back({place, std::move(what)});
  }
  return unchecked != nullptr;
}

const Node& section_of(const Node& parent, std::string_view key) {
  static const Node none;
  const Node* const section = parent.find(key);
  return section != nullptr ? *section : none;
}

void read_settings(const Node& section, std::string_view what, const std::vector<Setting>& settings) {
  std::vector<std::string_view> keys;
  for (const Setting& declared : settings) {
    keys.insert(keys.end(), declared.keys.begin(), declared.keys.end());
  }
  section.allow_keys(what, keys);
  for (const Setting& declared : settings) {
    declared.read(section);
  }
}

Setting setting(const std::string& key, std::function<void(const Node&)> read) {
  return {{key}, [key, read = std::move(read)](const Node& section) {
            if (const Node* value = section.find(key)) {
              read(*value);
            }
          }};
}

Setting duration_setting(const std::string& key, Micros& span, bool allow_zero) {
  return setting(key, [=, &span](const Node& value) {
    span = value.require(policy::parse_duration(value.text(key), allow_zero));
  });
}

// The units are those of Kubernetes and of the standards: 1M and 1MB are 10^6 bytes, and 1Mi and 1MiB are
// 2^20.
Setting size_setting(const std::string& key, std::int64_t& bytes) {
  return setting(key, [key, &bytes](const Node& value) {
    constexpr double least = 1 << 16;
    constexpr double most = 1e15;
    std::string text = lowered(value.text(key));
    std::erase_if(text, [](char c) { return c == ' ' || c == '_'; });
    double number = 0;
    const char* const end = text.data() + text.size();
    std::string_view unit(std::from_chars(text.data(), end, number, std::chars_format::fixed).ptr, end);
    unit.remove_suffix(unit.ends_with('b') ? 1 : 0);
    const double base = unit.size() == 2 && unit.ends_with('i') ? 1024 : 1000;
    const std::size_t prefix = std::string_view("kmgt").find(unit.substr(0, base == 1024 ? 1 : unit.size()));
    const bool is_known =
        unit.empty() || (prefix != std::string_view::npos && (unit.size() == 1 || base == 1024));
    number *= unit.empty() ? 1 : std::pow(base, static_cast<double>(prefix + 1));
    if (!is_known || std::isnan(number) || number < least || number > most) {
      value.fail(fmt::format("{} is {}; give a size of 64KiB or more, like 512MiB or 1.5GB, with no comma",
                             key, quote(value.text(key))));
    }
    bytes = static_cast<std::int64_t>(number);
  });
}

Setting path_setting(const std::string& key, const Context& context, std::string& path) {
  return setting(key, [key, &context, &path](const Node& value) {
    if (value.text(key).empty()) {
      value.fail(fmt::format("{} is empty; give a file's path", key));
    }
    path = context.folder / value.text(key);
  });
}

Setting failure_mode_setting(store::FailureMode& mode) {
  return setting("on_store_error", [&mode](const Node& value) {
    mode = static_cast<store::FailureMode>(value.choice("on_store_error", store::failure_mode_names));
  });
}

namespace {

bool looks_like_variable(std::string_view text) {
  if (text.starts_with("${") && text.ends_with('}')) {
    return true;
  }
  return text.starts_with('$') && is_word(text.substr(1), "_") &&
         std::ranges::none_of(text, [](char c) { return c != to_upper(c); });
}

// The messages leave the text out, since it may be a secret in the wrong place.
void check_secret_source(const Node& node, const std::string& key, std::string_view suffix,
                         const Context& context) {
  const std::string& text = node.text(key);
  if (suffix == "_env" && !text.empty() && !is_word(text, "_-.")) {
    node.fail(
        fmt::format("{0}_env is not the name of a variable; write the name alone, without $, and keep the "
                    "secret in that variable",
                    key));
  }
  if (suffix.empty() && looks_like_variable(text) && context.warnings != nullptr) {
    context.warnings->push_back(
        {node.place(), fmt::format("{0} looks like a variable, but is not expanded, so that text itself is "
                                   "the secret; write {0}_env: NAME",
                                   key)});
  }
}

}  // namespace

void read_secret(const Node& section, const std::string& key, const Context& context, std::string& secret) {
  constexpr std::size_t max_secret_bytes = 4096;
  bool found = false;
  for (const std::string_view suffix : {"", "_file", "_env"}) {
    const std::string name = key + std::string(suffix);
    const Node* const node = section.find(name);
    if (node == nullptr) {
      continue;
    }
    if (std::exchange(found, true)) {
      node->fail(fmt::format("{0} is given twice; keep one of {0}, {0}_file and {0}_env", key));
    }
    secret = node->text(name);
    check_secret_source(*node, key, suffix, context);
    if (!suffix.empty() && !secret.empty() &&
        context.skips_secret(node->place(), fmt::format("{} {}", name, quote(secret)))) {
      // Two stand-ins are equal if they name the same place, as the secrets would be.
      secret = sha256_hex(fmt::format("{} {}", suffix, secret));
    } else if (suffix == "_file") {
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

Setting secret_setting(const std::string& key, const Context& context, std::string& secret,
                       const bool& wanted, std::string* file) {
  return {{key, key + "_file", key + "_env"}, [key, &context, &secret, &wanted, file](const Node& section) {
            if (wanted) {
              read_secret(section, key, context, secret);
            }
            if (wanted && file != nullptr) {
              path_setting(key + "_file", context, *file).read(section);
            }
          }};
}

net::TlsOptions read_tls(const Node& node, const Context& context, bool for_client) {
  net::TlsOptions tls;
  std::vector settings{path_setting("ca_file", context, tls.ca_file),
                       path_setting("cert_file", context, tls.cert_file),
                       path_setting("key_file", context, tls.key_file)};
  if (for_client) {
    settings.push_back(
        setting("server_name", [&](const Node& name) { tls.server_name = name.text("server_name"); }));
  }
  read_settings(node, for_client ? "tls" : "a listener's tls", settings);
  if (tls.cert_file.empty() != tls.key_file.empty()) {
    node.fail("a certificate and its key go together; give both cert_file and key_file");
  }
  for (const std::string_view key : {"ca_file", "cert_file", "key_file"}) {
    if (const Node* path = node.find(key)) {
      static_cast<void>(
          context.skips_secret(path->place(), fmt::format("{} {}", key, quote(path->text(key)))));
    }
  }
  return tls;
}

net::HttpService read_service(const Node& url, const Node* tls, const Context& context,
                              std::vector<Warning>& warnings) {
  net::HttpService service = url.require(net::HttpService::parse(url.text("a URL")));
  if (service.is_https) {
    const net::TlsOptions options = tls != nullptr ? read_tls(*tls, context, true) : net::TlsOptions();
    if (context.overrides.reads_secrets) {
      service.tls = (tls != nullptr ? *tls : url)
                        .require(net::TlsContext::load(net::TlsContext::Role::client, options));
    }
  } else if (tls != nullptr) {
    tls->fail("TLS is set up, but the URL would connect without it; start the URL with https");
  } else if (!service.endpoint.is_local()) {
    warnings.push_back(
        {url.place(), fmt::format("whoever can reach the network to {} can read these calls and forge "
                                  "their answers; use https",
                                  service.host)});
  }
  return service;
}

void read_bearer_token(const Node& section, const Context& context, net::HttpService& service) {
  if (context.overrides.listening) {
    read_secret(section, "token", context, service.bearer_token);
  }
  if (!all_between(service.bearer_token, '!', '~')) {
    section.fail("the token holds a space, a line break or a character outside ASCII; give the token alone");
  }
}

std::string located(const std::string& path, Place place) {
  return fmt::format("{}:{}:{}", path, place.line, place.column);
}

}  // namespace penstock::config
