#pragma once

#include "server/resp/wire.hpp"

namespace penstock::server::resp {

// The commands that clients send when they connect, and what those leave behind on a connection.
class Manners {
 public:
  // Empty: any password passes. It must outlive this.
  explicit Manners(std::string_view password);

  // Answers any command that does not need the store: one that it does not know, with an error.
  void answer(const Words& words, std::string& out);

  [[nodiscard]] bool authenticated() const { return authenticated_; }
  [[nodiscard]] std::int64_t database() const { return database_; }

 private:
  bool authenticate(std::string_view password, std::string& out);
  void hello(const Words& words, std::string& out);
  void client(const Words& words, std::string& out);
  void select(std::string_view index, std::string& out);
  void append_map(std::string& out, std::size_t pairs) const;

  std::string_view password_;
  bool authenticated_;
  bool resp3_ = false;
  std::int64_t database_ = 0;
  std::int64_t id_;
  std::string name_;
};

// The error for a command with too few or too many words.
void append_arity_error(std::string& out, std::string_view command);

}  // namespace penstock::server::resp
