#pragma once

#include <map>
#include <mutex>

#include "net/tls.hpp"
#include "store/redis/connection/health.hpp"
#include "store/redis/options.hpp"

namespace penstock::store::redis {

// What a new connection proves itself with. The files are read again each time, so that rotated passwords and
// certificates work. While one cannot be used, its last good content is. Thread-safe.
class Secrets {
 public:
  Secrets(const Options& options, Health& health) : options_(options), health_(health) {}

  // Loads the TLS files if they have changed. It must succeed once before tls() is used.
  std::optional<Error> refresh_tls();

  [[nodiscard]] std::optional<net::TlsContext> tls();  // Empty if the URL asks for no TLS.
  [[nodiscard]] Credentials current(Credentials configured);

 private:
  void read_again(const std::string& file, std::string& value);

  const Options& options_;
  Health& health_;
  std::mutex mutex_;
  std::optional<net::TlsContext> tls_;
  std::string tls_files_;                         // The content from which `tls_` was made.
  std::map<std::string, std::string> last_good_;  // By file.
};

}  // namespace penstock::store::redis
