// Makes the static program independent of the distribution that built it.

#include <nss.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace {

// Debian, Alpine and Arch; RHEL and Fedora; openSUSE; and other builds of OpenSSL.
constexpr std::array certificate_bundles{"/etc/ssl/certs/ca-certificates.crt",
                                         "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                         "/etc/ssl/cert.pem"};

// OpenSSL would look only in /usr/lib/ssl, which other distributions do not have. The user's own
// SSL_CERT_FILE still comes first.
[[gnu::constructor]] void use_system_certificates() {
  for (const char* const bundle : certificate_bundles) {
    if (::access(bundle, R_OK) == 0) {
      ::setenv("SSL_CERT_FILE", bundle, 0);
      return;
    }
  }
}

// For any other source in nsswitch.conf, such as RHEL's `myhostname`, glibc would load a shared library that
// was built for another glibc, and could crash. These two sources are linked in.
[[gnu::constructor]] void use_built_in_resolvers() { ::__nss_configure_lookup("hosts", "files dns"); }

}  // namespace
