#pragma once

#include "net/resp/codec.hpp"
#include "store/key.hpp"

namespace penstock::server::resp {

using net::resp::Words;

inline constexpr std::string_view ok_reply = "+OK\r\n";

// Handles the commands that clients send on connecting, and keeps their state.
class ConnectionCommands {
 public:
  // `password` must outlive this object. If it is empty, any password passes.
  explicit ConnectionCommands(std::string_view password);

  // Answers a command that needs no store. An unknown command gets an error.
  void answer(const Words& words, std::string& out);

  [[nodiscard]] bool authenticated() const { return authenticated_; }
  [[nodiscard]] const std::string& key_suffix() const { return key_suffix_; }

 private:
  bool authenticate(std::string_view password, std::string& out);
  void hello(const Words& words, std::string& out);
  void client(const Words& words, std::string& out);
  void select(std::string_view index, std::string& out);
  void append_map(std::string& out, std::size_t pairs) const;

  std::string_view password_;
  bool authenticated_;
  bool resp3_ = false;
  std::string key_suffix_ = store::Key::suffix_for_throttle(0);  // It names the selected database.
  std::int64_t id_;
  std::string name_;
};

void append_arity_error(std::string& out, std::string_view command);

}  // namespace penstock::server::resp
