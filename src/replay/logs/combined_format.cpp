#include <fmt/core.h>

#include "base/text.hpp"
#include "policy/client_ip.hpp"
#include "replay/logs/clients.hpp"
#include "replay/logs/escapes.hpp"
#include "replay/logs/format.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t npos = std::string_view::npos;

// The standard library's rfind() compares one byte at a time, and this search runs on every line.
std::size_t find_last(std::string_view text, char wanted) {
  const void* const found = text.empty() ? nullptr : ::memrchr(text.data(), wanted, text.size());
  return found != nullptr ? static_cast<std::size_t>(static_cast<const char*>(found) - text.data()) : npos;
}

// What a line says before its time: `client ident user`, perhaps after a virtual host or a collector's
// prefix.
struct Sender {
  std::string_view vhost;
  std::string_view client;
  std::string_view user;
};

// Takes the last word off `text`, with the earlier hops of a forwarding chain.
std::string_view take_last_client(std::string_view& text) {
  const std::string_view whole = text;
  take_last(text, ' ');
  while (text.ends_with(',')) {
    take_last(text, ' ');
  }
  const std::string_view client = trim(whole.substr(text.size()));
  text = trim(text);
  return client;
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

// Reads the text as `client - user`, with the dash at `dash`, if the client is an address or a chain.
std::optional<Sender> sender_at(std::string_view text, std::size_t dash, bool allows_prefix) {
  std::string_view before = text.substr(0, dash);
  const std::string_view client = take_last_client(before);
  const std::string_view vhost = vhost_in(before);
  if (!ends_in_address(client) || (!allows_prefix && vhost != before)) {
    return std::nullopt;
  }
  return Sender{vhost, client, text.substr(dash + 3)};
}

// Reads the last three fields, so that no word of a prefix can be the client. The user must be one word.
std::optional<Sender> sender_at_end(std::string_view text) {
  const std::string_view user = take_last(text, ' ');
  const std::string_view ident = take_last(text, ' ');
  const std::string_view client = take_last_client(text);
  if (ends_in_address(client)) {
    return Sender{vhost_in(text), client, user};
  }
  if (client.empty() || (ident != "-" && (!text.empty() || ends_in_address(ident)))) {
    return std::nullopt;
  }
  // An address and then a name are the client and the virtual host. After a prefix, they could as well be the
  // collector's host and the client, so the line is left unread.
  std::string_view prefix = text;
  if (const std::string_view earlier = take_last_client(prefix); client != "-" && ends_in_address(earlier)) {
    return prefix.empty() ? std::optional{Sender{client, earlier, user}} : std::nullopt;
  }
  return Sender{vhost_in(text), client, user};
}

std::optional<Sender> find_sender(std::string_view text) {
  const std::size_t space = text.find(' ');
  if (space != npos && text.substr(space) == " - -") {
    return Sender{{}, text.substr(0, space), {}};  // This is the usual line.
  }
  // rsyslog folds equal lines into one, which must not pass for a single request.
  if (text.find(": message repeated ") != npos) {
    return std::nullopt;
  }
  // The client chooses the user's name, so a line without a prefix is read from the left.
  const std::size_t first_dash = text.find(" - ");
  if (std::optional<Sender> sender = first_dash != npos ? sender_at(text, first_dash, false) : std::nullopt) {
    return sender;
  }
  if (std::optional<Sender> sender = sender_at_end(text)) {
    return sender;
  }
  // What is left is a user's name with spaces, after a prefix or after a client's host name.
  if (first_dash == npos) {
    return std::nullopt;
  }
  if (std::optional<Sender> sender = sender_at(text, text.rfind(" - "), true)) {
    return sender;
  }
  return first_dash == space ? std::optional{Sender{{}, text.substr(0, space), text.substr(space + 3)}}
                             : std::nullopt;
}

class CombinedFormat final : public Format {
 public:
  explicit CombinedFormat(const FieldMap& field_map)
      : field_map_(field_map),
        vhost_(field_map.bind("vhost")),
        client_(field_map.bind("remote_addr")),
        user_(field_map.bind("remote_user")),
        time_(field_map.bind("time_local")),
        request_(field_map.bind("request")),
        status_(field_map.bind("status")),
        trailing_{field_map.bind("body_bytes_sent"), field_map.bind("http_referer"),
                  field_map.bind("http_user_agent")} {
    for (std::size_t number = 1; number <= max_extras; ++number) {
      trailing_.push_back(field_map.bind(fmt::format("extra{}", number)));
    }
    needs_trailing_ = field_map.slots() > builtin_slots ||
                      std::ranges::any_of(trailing_, [](const Bindings& b) { return !b.empty(); });
  }

  Match read(std::string_view line, LineFields& fields) override {
    // A user's name may hold spaces and brackets, but no bare quote.
    const std::size_t time_end = line.find("] \"");
    const std::size_t time_start = find_last(line.substr(0, time_end), '[');
    if (time_end == npos || time_start == npos || !read_client(line.substr(0, time_start), fields)) {
      return Match::none;
    }
    fields.offer(time_, line.substr(time_start + 1, time_end - time_start - 1));
    line.remove_prefix(time_end + 3);
    const std::size_t request_end = find_unescaped(line, "\" ");
    if (request_end == npos) {
      return Match::none;
    }
    offer_unescaped(fields, request_, line.substr(0, request_end));
    line.remove_prefix(request_end + 2);
    const std::string_view status = take_until(line, ' ');
    fields.offer(status_, status);
    for (std::size_t i = 0; needs_trailing_ && i < trailing_.size() && !line.empty(); ++i) {
      read_trailing(line, trailing_[i], fields);
    }
    return status == "-" || (status.size() <= 3 && parse_digits(status)) ? Match::entry : Match::none;
  }

 private:
  static constexpr std::size_t max_extras = 32;
  static constexpr std::size_t max_named = 256;

  bool read_client(std::string_view text, LineFields& fields) const {
    const std::optional<Sender> sender = find_sender(trim(text));
    if (!sender) {
      return false;
    }
    offer_unescaped(fields, user_, sender->user == "\"\"" ? "" : sender->user);
    if (!sender->vhost.empty()) {
      fields.offer(vhost_, sender->vhost);
    }
    fields.offer(client_, sender->client);
    return true;
  }

  // Reads a field after the status: a word, a quoted text, or either after `name=`.
  void read_trailing(std::string_view& line, const Bindings& by_place, LineFields& fields) {
    line = trim(line);
    const std::size_t equals = line.substr(0, line.find_first_of(" \"")).find('=');
    const std::string_view name = equals == npos ? "" : take_until(line, '=');
    std::string_view value;
    if (line.starts_with('"')) {
      value = line.substr(1, find_unescaped(line.substr(1), "\""));
      line.remove_prefix(std::min(value.size() + 2, line.size()));
    } else {
      value = take_until(line, ' ');
    }
    value = value.find('\\') == npos ? value : unescaped(value, fields.arena());
    fields.offer(by_place, value);
    if (!name.empty()) {
      if (named_.size() >= max_named) {
        named_.clear();
      }
      const auto known = named_.find(name);
      fields.offer(known != named_.end() ? known->second : named_[std::string(name)] = extra_bindings(name),
                   value);
    }
  }

  // What the format itself supplies is never taken from an extra.
  [[nodiscard]] Bindings extra_bindings(std::string_view name) const {
    Bindings bindings = field_map_.bind(name);
    std::erase_if(bindings, [](const Binding& binding) {
      return binding.slot != time_slot && binding.slot <= query_slot && binding.rank > 0;
    });
    return bindings;
  }

  const FieldMap& field_map_;
  Bindings vhost_, client_, user_, time_, request_, status_;
  std::vector<Bindings> trailing_;
  StringMap<Bindings> named_;
  bool needs_trailing_ = false;
};

}  // namespace

std::unique_ptr<Format> make_combined_format(const FieldMap& field_map) {
  return std::make_unique<CombinedFormat>(field_map);
}

}  // namespace penstock::replay
