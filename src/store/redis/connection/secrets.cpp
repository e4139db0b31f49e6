#include "store/redis/connection/secrets.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"

namespace penstock::store::redis {
namespace {

constexpr std::size_t max_secret_bytes = 4096;
constexpr std::size_t max_pem_bytes = 4 << 20;

// A pipe, such as a shell's <(...), gives its content only once, and opening it again could block for ever.
Result<std::string> read_regular_file(const std::string& path, std::size_t max_bytes) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored) ? std::string() : read_file(path, max_bytes);
}

}  // namespace

// Comparing the files first spares each connection the parsing of the system's authorities.
std::optional<Error> Secrets::refresh_tls() {
  if (!options_.location.tls) {
    return std::nullopt;
  }
  std::string files;
  for (const std::string& path : {options_.tls.ca_file, options_.tls.cert_file, options_.tls.key_file}) {
    const Result<std::string> text = read_regular_file(path, max_pem_bytes);
    files += text ? *text : "";
  }
  const std::scoped_lock lock(mutex_);
  if (!tls_ || files != tls_files_) {
    ASSIGN_OR_RETURN(tls_, net::TlsContext::load(net::TlsContext::Role::client, options_.tls));
    tls_files_ = files;
  }
  return std::nullopt;
}

std::optional<net::TlsContext> Secrets::tls() {
  if (const std::optional<Error> error = refresh_tls()) {
    health_.warn("tls files", error->message + "; connecting to Redis with the last good files");
  }
  const std::scoped_lock lock(mutex_);
  return tls_;
}

Credentials Secrets::current(Credentials configured) {
  read_again(configured.username_file, configured.username);
  read_again(configured.password_file, configured.password);
  return configured;
}

void Secrets::read_again(const std::string& file, std::string& value) {
  if (std::error_code ignored; file.empty() || std::filesystem::is_other(file, ignored)) {
    return;
  }
  const Result<std::string> text = read_file(file, max_secret_bytes);
  const std::scoped_lock lock(mutex_);
  std::string& last_good = last_good_.try_emplace(file, value).first->second;
  if (text && !trim_unicode(*text).empty()) {
    last_good = trim_unicode(*text);
  } else {
    health_.warn(file, (text ? file + " is empty" : text.error().message) +
                           "; connecting to Redis with its last value");
  }
  value = last_good;
}

}  // namespace penstock::store::redis
