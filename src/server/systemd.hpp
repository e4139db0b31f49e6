#pragma once

#include <string_view>

namespace penstock::server {

// Sends a state of sd_notify(3), such as "READY=1", if a service manager has set NOTIFY_SOCKET.
void notify_systemd(std::string_view state);

}  // namespace penstock::server
