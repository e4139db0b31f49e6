#include "server/systemd.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>
#include <cstdlib>

#include "base/descriptor.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace penstock::server {
namespace {

// Returns 0, or an errno value. The protocol is one datagram, and libsystemd cannot be linked statically.
int send_datagram(std::string_view path, std::string_view message) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) {
    return ENAMETOOLONG;
  }
  path.copy(address.sun_path, path.size());
  if (path.starts_with('@')) {
    address.sun_path[0] = '\0';  // The name is in Linux's abstract namespace.
  }
  const Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  // The manager's queue may be full for a moment, and it kills a service whose READY=1 never comes.
  const timeval timeout{.tv_sec = 1, .tv_usec = 0};
  const bool sent = socket &&
                    ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
                    ::sendto(socket.get(), message.data(), message.size(), MSG_NOSIGNAL,
                             reinterpret_cast<const sockaddr*>(&address),
                             static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size())) >= 0;
  return sent ? 0 : errno;
}

}  // namespace

void notify_systemd(std::string_view state) {
  const char* const path = std::getenv("NOTIFY_SOCKET");
  if (path == nullptr || *path == '\0') {
    return;
  }
  if (const int error = send_datagram(path, state); error != 0) {
    log::warn(
        fmt::format("cannot send {} to NOTIFY_SOCKET {}: {}", state, quote(path), describe_errno(error)));
  }
}

}  // namespace penstock::server
