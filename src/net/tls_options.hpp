#pragma once

#include <string>

namespace penstock::net {

// Paths of PEM files. Any may be empty.
struct TlsOptions {
  // The trusted authorities. A client uses them in place of the system's; a server then requires client
  // certificates.
  std::string ca_file;
  std::string cert_file;
  std::string key_file;
  std::string server_name;  // For a client: the name to verify, in place of the host that it dials.
};

}  // namespace penstock::net
