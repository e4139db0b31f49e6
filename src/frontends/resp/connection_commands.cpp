#include "frontends/resp/connection_commands.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/crypto.hpp"
#include "base/text.hpp"

namespace penstock::server::resp {
namespace {

using namespace net::resp;

constexpr std::size_t max_name_bytes = 256;

// Clients choose their commands by the version, and wait for a server that is loading.
constexpr std::string_view redis_version = "7.0.0";
constexpr std::string_view info =
    "# Server\r\nredis_version:7.0.0\r\nredis_mode:standalone\r\nserver_name:penstock\r\n\r\n"
    "# Persistence\r\nloading:0\r\n\r\n# Replication\r\nrole:master\r\nconnected_slaves:0\r\n\r\n"
    "# Cluster\r\ncluster_enabled:0\r\n";

struct Arity {
  std::string_view command;
  std::size_t least;
  std::size_t most;
};

constexpr std::array<Arity, 8> arities{{{"auth", 2, 3},
                                        {"hello", 1, 7},
                                        {"ping", 1, 2},
                                        {"echo", 2, 2},
                                        {"select", 2, 2},
                                        {"client", 2, max_words},
                                        {"command", 1, max_words},
                                        {"info", 1, max_words}}};

std::int64_t next_id() {
  static std::atomic<std::int64_t> last = 0;
  return ++last;
}

}  // namespace

void append_arity_error(std::string& out, std::string_view command) {
  append_error(out, fmt::format("ERR wrong number of arguments for '{}' command", lowered(command)));
}

ConnectionCommands::ConnectionCommands(std::string_view password)
    : password_(password), authenticated_(password.empty()), id_(next_id()) {}

void ConnectionCommands::answer(const Words& words, std::string& out) {
  const std::string command = lowered(words.front());
  const auto* const arity = std::ranges::find(arities, command, &Arity::command);
  if (!authenticated_ && command != "auth" && command != "hello") {
    append_error(out, "NOAUTH Authentication required.");
  } else if (arity == arities.end()) {
    append_error(out, fmt::format("ERR unknown command {}; Penstock serves CL.THROTTLE and DEL",
                                  quote(words.front())));
  } else if (words.size() < arity->least || words.size() > arity->most) {
    append_arity_error(out, command);
  } else if (command == "auth") {
    out += authenticate(words.back(), out) ? ok_reply : "";
  } else if (command == "hello") {
    hello(words, out);
  } else if (command == "ping" && words.size() == 1) {
    out += "+PONG\r\n";
  } else if (command == "ping" || command == "echo") {
    append_bulk(out, words[1]);
  } else if (command == "select") {
    select(words[1], out);
  } else if (command == "client") {
    client(words, out);
  } else if (command == "info") {
    append_bulk(out, info);
  } else if (words.size() > 1 && equal_ignoring_case(words[1], "count")) {
    append_integer(out, 0);
  } else if (words.size() > 1 && equal_ignoring_case(words[1], "docs")) {
    append_map(out, 0);
  } else {
    append_array(out, 0);
  }
}

bool ConnectionCommands::authenticate(std::string_view password, std::string& out) {
  if (!password_.empty() && !equal_secrets(password_, password)) {
    append_error(out, "WRONGPASS invalid username-password pair or user is disabled.");
    return false;
  }
  authenticated_ = true;
  return true;
}

void ConnectionCommands::hello(const Words& words, std::string& out) {
  if (words.size() > 1 && words[1] != "2" && words[1] != "3") {
    append_error(out, "NOPROTO unsupported protocol version");
    return;
  }
  for (std::size_t i = 2; i < words.size(); i += 2) {
    if (equal_ignoring_case(words[i], "auth") && i + 2 < words.size()) {
      ++i;  // The user name is ignored.
      if (!authenticate(words[i + 1], out)) {
        return;
      }
    } else if (equal_ignoring_case(words[i], "setname") && i + 1 < words.size()) {
      name_ = words[i + 1].substr(0, max_name_bytes);
    } else {
      append_error(out, fmt::format("ERR Syntax error in HELLO option {}", quote(words[i])));
      return;
    }
  }
  if (!authenticated_) {
    append_error(out, "NOAUTH HELLO needs a password here; send HELLO 3 AUTH default PASSWORD");
    return;
  }
  resp3_ = words.size() > 1 ? words[1] == "3" : resp3_;
  const auto append_words = [&](std::initializer_list<std::string_view> texts) {
    std::ranges::for_each(texts, [&](std::string_view text) { append_bulk(out, text); });
  };
  append_map(out, 7);
  append_words({"server", "penstock", "version", redis_version, "proto"});
  append_integer(out, resp3_ ? 3 : 2);
  append_bulk(out, "id");
  append_integer(out, id_);
  append_words({"mode", "standalone", "role", "master", "modules"});
  append_array(out, 0);
}

void ConnectionCommands::client(const Words& words, std::string& out) {
  const std::string verb = lowered(words[1]);
  if (verb == "setname" && words.size() == 3) {
    name_ = words[2].substr(0, max_name_bytes);
    out += ok_reply;
  } else if (verb == "getname" && name_.empty()) {
    out += resp3_ ? "_\r\n" : "$-1\r\n";
  } else if (verb == "getname") {
    append_bulk(out, name_);
  } else if (verb == "id") {
    append_integer(out, id_);
  } else if (verb == "setinfo" || verb == "no-evict" || verb == "no-touch" || verb == "capa") {
    out += ok_reply;
  } else {
    append_error(
        out, fmt::format("ERR unknown subcommand {}; use SETNAME, GETNAME, ID or SETINFO", quote(words[1])));
  }
}

void ConnectionCommands::select(std::string_view index, std::string& out) {
  const std::optional<std::int64_t> database = parse_digits(index);
  if (!database || *database > INT32_MAX) {
    append_error(out, "ERR DB index is out of range");
    return;
  }
  key_suffix_ = store::Key::suffix_for_throttle(*database);
  out += ok_reply;
}

void ConnectionCommands::append_map(std::string& out, std::size_t pairs) const {
  out += fmt::format("{}{}\r\n", resp3_ ? '%' : '*', resp3_ ? pairs : 2 * pairs);
}

}  // namespace penstock::server::resp
