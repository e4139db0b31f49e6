#include "server/connection.hpp"

#include <algorithm>

namespace penstock::server {

void Connection::release() {
  released_ = true;
  list_->released_.splice(list_->released_.end(), list_->live_, position_);
  list_->deletion_.soon();
}

void Connection::count_as_connection() {
  counted_ = true;
  list_->metrics_.open_connections.fetch_add(1, std::memory_order_relaxed);
}

ConnectionList::ConnectionList(net::Loop& loop, ServerMetrics& metrics)
    : metrics_(metrics), deletion_(loop, [this] { delete_released(); }) {}

Connection& ConnectionList::add(std::unique_ptr<Connection> connection) {
  Connection& added = *connection;
  added.list_ = this;
  added.position_ = live_.insert(live_.end(), std::move(connection));
  return added;
}

void ConnectionList::delete_released() {
  const auto counted =
      std::ranges::count_if(released_, [](const auto& connection) { return connection->counted_; });
  metrics_.open_connections.fetch_sub(static_cast<std::size_t>(counted), std::memory_order_relaxed);
  released_.clear();
}

void ConnectionList::tick(Deadline now) {
  // One connection may release another, so the loop runs over a copy of the list.
  ticking_.clear();
  for (const std::unique_ptr<Connection>& connection : live_) {
    ticking_.push_back(connection.get());
  }
  for (Connection* connection : ticking_) {
    if (!connection->released_) {
      connection->tick(now);
    }
  }
}

bool ConnectionList::delays_exit() const { return std::ranges::any_of(live_, &Connection::delays_exit); }

}  // namespace penstock::server
