#pragma once

#include <list>
#include <memory>
#include <vector>

#include "net/loop.hpp"
#include "server/server_metrics.hpp"

namespace penstock::server {

class ConnectionList;

// A client's connection in any protocol, or a background task that a drain must wait for.
class Connection {
 public:
  Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  // Called several times a second, to enforce timeouts.
  virtual void tick(Deadline now) = 0;

  // Whether a drain has to end this connection before the server may exit.
  [[nodiscard]] virtual bool delays_exit() const { return true; }

 protected:
  // Has the list destroy this object soon, from the loop. Call it once.
  void release();

  // Makes a background task count against server.max_connections, because it now holds a socket.
  void count_as_connection();

 private:
  friend class ConnectionList;

  ConnectionList* list_ = nullptr;
  std::list<std::unique_ptr<Connection>>::iterator position_;
  bool counted_ = false;
  bool released_ = false;
};

// Owns one thread's connections and background tasks.
class ConnectionList {
 public:
  ConnectionList(net::Loop& loop, ServerMetrics& metrics);

  // The listener has already counted a client's connection as open. A background task is not counted.
  void add_client(std::unique_ptr<Connection> connection) { add(std::move(connection)).counted_ = true; }
  void add_task(std::unique_ptr<Connection> task) { add(std::move(task)); }

  void tick(Deadline now);

  [[nodiscard]] std::size_t size() const { return live_.size(); }
  [[nodiscard]] bool delays_exit() const;

 private:
  friend class Connection;

  Connection& add(std::unique_ptr<Connection> connection);
  void delete_released();

  ServerMetrics& metrics_;
  std::list<std::unique_ptr<Connection>> live_;
  std::list<std::unique_ptr<Connection>> released_;
  std::vector<Connection*> ticking_;
  net::Timer deletion_;
};

}  // namespace penstock::server
