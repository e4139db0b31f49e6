#pragma once

#include <optional>
#include <string_view>

namespace penstock::replay {

// What a combined line says before its time: `client ident user`, perhaps after a virtual host or a
// collector's prefix.
struct Sender {
  std::string_view vhost;
  std::string_view client;  // If no word is surely the client, this is all the text before the ident.
  std::string_view user;
};

// `text` is the line up to its time, trimmed. Returns nothing if it does not have those three fields.
std::optional<Sender> find_sender(std::string_view text);

}  // namespace penstock::replay
