#include "replay/logs/sender.hpp"

#include "base/text.hpp"
#include "replay/logs/clients.hpp"
#include "replay/logs/escapes.hpp"
#include "replay/logs/times.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t npos = std::string_view::npos;

// Nearly every server writes this between the client and the user, for an unknown ident.
constexpr std::string_view dash = " - ";
constexpr std::size_t max_dashes = 32;

// Takes the last word off `text`, with the earlier hops of a chain such as `a, b`, `a , b` or `a ,b`.
std::string_view take_last_client(std::string_view& text) {
  const std::string_view whole = text;
  std::string_view word;
  do {
    word = take_last(text, ' ');
    text = text.substr(0, text.find_last_not_of(' ') + 1);
  } while (!text.empty() && (text.ends_with(',') || word.starts_with(',')));
  return word.empty() ? word : trim(whole.substr(text.size()));
}

bool ends_in_address(std::string_view client) { return split_chain(client).has_value(); }

// Returns the virtual host in the text before the client. After a prefix, only a name with a port counts,
// since a bare name may be the collector's.
std::string_view vhost_in(std::string_view before) {
  const std::string_view word = take_last(before, ' ');
  std::string_view port = word;
  const bool is_name = is_host_name(take_until(port, ':'));
  const bool has_port = parse_digits(port).has_value();
  if (!before.empty()) {
    return is_name && has_port ? word : "";
  }
  return (is_name && (has_port || word.find(':') == npos)) || net::IpAddress::parse(word) ? word : "";
}

// Whether the word after `before` must be the server's own. That is so at the start of a line, and after
// `nginx:`, `web-1 |`, `[pod/web]`, `stdout F`, `example.org:443` or kubectl's timestamp.
bool ends_prefix(std::string_view before) {
  if (before.empty() || before.ends_with(':') || before.ends_with('|') || before.ends_with(']') ||
      before.ends_with(" stdout F") || before.ends_with(" stderr F") ||
      vhost_in(before).find_first_of(".:") != npos) {
    return true;
  }
  const std::string_view word = take_last(before, ' ');
  return starts_as_iso_time(word) && (before.empty() || before.ends_with(']'));
}

// Leaves out a header of RFC 5424, whose empty fields are dashes: `<134>1 TIME 10.0.0.5 - - - - message`.
std::string_view without_syslog_header(std::string_view text) {
  const std::size_t version = text.substr(0, text.find(dash)).find(">1 ");
  if (version == npos && !text.starts_with("1 ")) {
    return text;
  }
  std::string_view rest = text.substr(version == npos ? 2 : version + 3);
  if (!starts_as_iso_time(rest) && !rest.starts_with("- ")) {
    return text;
  }
  // These are the time, the host, the program, the process and the message's type.
  for (int field = 0; field < 5; ++field) {
    take_until(rest, ' ');
  }
  // The structured data is a dash, or elements in brackets.
  const std::size_t data_end = rest.starts_with('[') ? find_unescaped(rest, "] ") : 0;
  rest.remove_prefix(std::min(data_end, rest.size()));
  take_until(rest, ' ');
  return trim(rest);
}

// Reads the text as `client - user`, with the dash at `at`. Returns nothing if the word before the dash may
// be a collector's.
std::optional<Sender> sender_at(std::string_view text, std::size_t at) {
  const std::string_view user = text.substr(at + dash.size());
  std::string_view before = text.substr(0, at);
  const std::string_view client = take_last_client(before);
  const Sender sender{vhost_in(before), client, user};
  // `2026-03-01T12:00:00Z - - ann` has no client.
  if (client == "-") {
    return sender;
  }
  // In `Mar  1 12:00:00 10.0.0.5 - - -` the address is the collector's, and the next dash is the client.
  if (ends_in_address(client)) {
    return user != "- -" || ends_prefix(before) ? std::optional{sender} : std::nullopt;
  }
  // So is the first dash of `example.org - - ann`.
  if (client.empty() || user.starts_with("- ")) {
    return std::nullopt;
  }
  // `192.0.2.1 example.org - ann` has the client before the virtual host. After a prefix, the two could as
  // well be the collector's host and the client.
  std::string_view prefix = before;
  if (const std::string_view earlier = take_last_client(prefix); ends_in_address(earlier)) {
    return prefix.empty() ? Sender{client, earlier, user} : Sender{{}, text.substr(0, at), user};
  }
  // `crawler.example.org` is a client anywhere, but `nginx` in `Mar  1 12:00:00 web nginx - -` is not.
  const bool is_full_name = client.find('.') != npos || client == "localhost";
  return is_host_name(client) && (is_full_name || ends_prefix(before)) ? std::optional{sender} : std::nullopt;
}

// Reads `192.0.2.1 ident ann` from the right. A client's host name must start the line.
std::optional<Sender> sender_with_ident(std::string_view text) {
  const std::string_view user = take_last(text, ' ');
  const std::string_view ident = take_last(text, ' ');
  const std::string_view client = take_last_client(text);
  const bool is_client =
      ends_in_address(client) || (!client.empty() && text.empty() && !ends_in_address(ident));
  return is_client ? std::optional{Sender{vhost_in(text), client, user}} : std::nullopt;
}

}  // namespace

std::optional<Sender> find_sender(std::string_view text) {
  // `192.0.2.1 - -` is the usual line.
  if (const std::size_t space = text.find(' '); space != npos && text.substr(space) == " - -") {
    return Sender{{}, text.substr(0, space), {}};
  }
  text = without_syslog_header(text);
  const std::size_t first_dash = text.find(dash);
  // rsyslog folds equal lines into `message repeated 9 times: [ 192.0.2.1 - -`, which is no single request.
  if (text.substr(0, first_dash).find("message repeated ") != npos) {
    return std::nullopt;
  }
  if (first_dash == npos) {
    return sender_with_ident(text);
  }
  // A client chooses its user name, as in `192.0.2.1 - x 6.6.6.6 - y`, so the leftmost reading wins. The
  // dashes before it belong to a prefix, as in `12:00:00 - INFO - 192.0.2.1 - ann`.
  std::size_t at = first_dash;
  for (std::size_t tried = 0; at != npos && tried < max_dashes; ++tried) {
    if (std::optional<Sender> sender = sender_at(text, at)) {
      return sender;
    }
    at = text.find(dash, at + 2);
  }
  return Sender{{}, text.substr(0, first_dash), text.substr(first_dash + dash.size())};
}

}  // namespace penstock::replay
