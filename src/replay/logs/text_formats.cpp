#include <utf8proc.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "replay/logs/fields.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t npos = std::string_view::npos;

std::optional<std::int32_t> hex_at(std::string_view text, std::size_t digits) {
  std::uint32_t number = 0;
  text = text.substr(0, digits);
  const bool read =
      text.size() == digits && std::from_chars(text.begin(), text.end(), number, 16).ptr == text.end();
  return read ? std::optional{static_cast<std::int32_t>(number)} : std::nullopt;
}

// Undoes nginx's \xHH, Apache's \" and \n, and the \uHHHH of escape=json.
std::string_view unescaped(std::string_view text, std::string& arena) {
  constexpr std::string_view letters = "bfnrtv";
  constexpr std::string_view controls = "\b\f\n\r\t\v";
  const std::size_t start = arena.size();
  for (std::size_t at = 0; (at = text.find('\\')) != npos && at + 1 < text.size();) {
    arena += text.substr(0, at);
    const char kind = text[at + 1];
    text.remove_prefix(at + 2);
    const std::size_t digits = kind == 'u' ? 4 : 2;
    const std::optional<std::int32_t> code = kind == 'x' || kind == 'u' ? hex_at(text, digits) : std::nullopt;
    if (code && kind == 'u') {
      std::array<utf8proc_uint8_t, 4> bytes{};
      arena.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(*code, bytes.data()));
    } else if (code) {
      arena += static_cast<char>(*code);
    } else {
      arena += letters.find(kind) == npos ? kind : controls[letters.find(kind)];
    }
    text.remove_prefix(code ? digits : 0);
  }
  arena += text;
  return std::string_view(arena).substr(start);
}

void offer(LineFields& fields, const Bindings& bindings, std::string_view value) {
  if (!bindings.empty()) {
    fields.offer(bindings, value.find('\\') == npos ? value : unescaped(value, fields.arena()));
  }
}

// Finds the first `stop` that no backslash escapes.
std::size_t find_unescaped(std::string_view text, std::string_view stop) {
  for (std::size_t at = text.find(stop); at != npos; at = text.find(stop, at + 1)) {
    std::size_t slashes = 0;
    while (slashes < at && text[at - slashes - 1] == '\\') {
      ++slashes;
    }
    if (slashes % 2 == 0) {
      return at;
    }
  }
  return npos;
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

  bool read(std::string_view line, LineFields& fields) override {
    // A user's name may hold spaces and brackets, but no bare quote.
    const std::size_t time_end = line.find("] \"");
    const std::size_t time_start = line.substr(0, time_end).rfind('[');
    if (time_end == npos || time_start == npos || !read_client(line.substr(0, time_start), fields)) {
      return false;
    }
    fields.offer(time_, line.substr(time_start + 1, time_end - time_start - 1));
    line.remove_prefix(time_end + 3);
    const std::size_t request_end = find_unescaped(line, "\" ");
    if (request_end == npos) {
      return false;
    }
    offer(fields, request_, line.substr(0, request_end));
    line.remove_prefix(request_end + 2);
    const std::string_view status = take_until(line, ' ');
    fields.offer(status_, status);
    for (std::size_t i = 0; needs_trailing_ && i < trailing_.size() && !line.empty(); ++i) {
      read_trailing(line, trailing_[i], fields);
    }
    return status == "-" || (status.size() <= 3 && parse_digits(status));
  }

 private:
  static constexpr std::size_t max_extras = 32;
  static constexpr std::size_t max_named = 256;

  // `client ident user `, where anything may come first: a virtual host, a collector's prefix, earlier hops.
  bool read_client(std::string_view who, LineFields& fields) const {
    who = trim(who);
    std::size_t end = who.find(" - ");
    if (end == npos) {  // The ident is not a dash.
      end = who.find(' ');
      const std::size_t second_end = who.find(' ', end + 1);
      if (second_end != npos && net::IpAddress::parse(who.substr(end + 1, second_end - end - 1))) {
        end = second_end;
      }
    }
    const std::size_t user_start = end == npos ? npos : who.find(' ', end + 1);
    if (user_start == npos) {
      return false;
    }
    offer(fields, user_, who.substr(user_start + 1) == "\"\"" ? "" : who.substr(user_start + 1));
    std::string_view before = who.substr(0, end);
    std::string_view client = take_last(before, ' ');
    if (!before.empty() && before.find_first_of(" ,") == npos) {
      if (!net::IpAddress::parse(client) && net::IpAddress::parse(before)) {
        std::swap(client, before);
      }
      fields.offer(vhost_, before);
    }
    fields.offer(client_, client);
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

class TemplateFormat final : public Format {
 public:
  struct Piece {
    Bindings bindings;
    std::string after;
    bool is_list = false;      // The value lists the upstreams that were tried: `a, b : c`.
    bool before_path = false;  // Nothing but the path's own slash ends it.
  };

  TemplateFormat(std::string lead, std::vector<Piece> pieces)
      : lead_(std::move(lead)), pieces_(std::move(pieces)) {}

  bool read(std::string_view line, LineFields& fields) override {
    if (!line.starts_with(lead_)) {
      return false;
    }
    line.remove_prefix(lead_.size());
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      const std::size_t end = end_of(i, line);
      if (end == npos) {
        return false;
      }
      offer(fields, pieces_[i].bindings, line.substr(0, end));
      line.remove_prefix(end + pieces_[i].after.size());
    }
    return true;
  }

 private:
  [[nodiscard]] std::size_t end_of(std::size_t index, std::string_view line) const {
    const Piece& piece = pieces_[index];
    if (piece.after.empty()) {
      return piece.before_path ? line.find('/') : line.size();
    }
    if (piece.after == ":" && index + 1 < pieces_.size()) {  // An IPv6 address has colons of its own.
      const std::string& next = pieces_[index + 1].after;
      const std::string_view both = line.substr(0, next.empty() ? npos : line.find(next));
      return net::IpAddress::parse(both.substr(0, both.rfind(':'))) ? both.rfind(':') : line.find(':');
    }
    // $time_local holds a space.
    std::size_t from = line.size() > 21 && line[2] == '/' && line[11] == ':' && line[20] == ' ' ? 21 : 0;
    while (true) {
      const std::size_t found = find_unescaped(line.substr(from), piece.after);
      const std::size_t end = found == npos ? npos : from + found;
      if (end == npos || !piece.is_list || piece.after != " " ||
          (!line.substr(0, end).ends_with(',') && !line.substr(end).starts_with(" : "))) {
        return end;
      }
      from = end + (line.substr(end).starts_with(" : ") ? 3 : 1);
    }
  }

  std::string lead_;
  std::vector<Piece> pieces_;
};

// Joins the quoted strings of a directive as nginx does.
std::string format_string_of(std::string_view directive) {
  directive = trim(directive);
  if (!directive.starts_with("log_format") && !directive.starts_with('\'')) {
    return std::string(directive);
  }
  std::string joined;
  for (std::size_t at = 0; (at = directive.find_first_of("'\"#")) != npos;) {
    if (directive[at] == '#') {
      directive.remove_prefix(at);
      take_until(directive, '\n');
      continue;
    }
    const std::string_view quote_mark = directive.substr(at, 1);
    const std::string_view part =
        directive.substr(at + 1, find_unescaped(directive.substr(at + 1), quote_mark));
    unescaped(part, joined);
    directive.remove_prefix(std::min(at + part.size() + 2, directive.size()));
  }
  return joined;
}

}  // namespace

std::unique_ptr<Format> make_combined_format(const FieldMap& field_map) {
  return std::make_unique<CombinedFormat>(field_map);
}

Result<std::unique_ptr<Format>> make_template_format(const FieldMap& field_map, std::string_view log_format) {
  std::string text = format_string_of(log_format);
  for (std::size_t at = 0; (at = text.find("\\t")) != npos;) {
    text.replace(at, 2, "\t");
  }
  std::string_view rest = text;
  const std::string lead(take_until(rest, '$'));
  std::vector<TemplateFormat::Piece> pieces;
  bool has_time = false;
  while (!rest.empty()) {
    std::string_view after = take_until(rest, '$');
    const auto* const name_end = std::ranges::find_if(after, [](char c) { return !is_word({&c, 1}, "_"); });
    const bool braced = after.starts_with('{');
    const std::string_view name =
        braced ? take_until(after, '}').substr(1) : std::string_view(after.begin(), name_end);
    after.remove_prefix(braced ? 0 : name.size());
    Bindings bindings = field_map.bind(name);
    const bool before_path = after.empty() && (rest.starts_with("request_uri") || rest.starts_with("uri"));
    if (after.empty() && !rest.empty() && !bindings.empty() && name != "uri" && !before_path) {
      return make_error("bad_format",
                        "--format has nothing between ${} and the next variable, so the two cannot "
                        "be told apart",
                        printable(name));
    }
    has_time =
        has_time || std::ranges::find(bindings, std::size_t{time_slot}, &Binding::slot) != bindings.end();
    // Variables that touch are read as one, under the first name: $uri$is_args$args is a target.
    if (!pieces.empty() && pieces.back().after.empty() && !pieces.back().before_path) {
      pieces.back().after = after;
    } else {
      pieces.push_back({std::move(bindings), std::string(after), name.starts_with("upstream_"), before_path});
    }
  }
  if (!has_time) {
    return Error{"bad_format",
                 "--format has no time; it needs $msec, $time_iso8601 or $time_local, or --field time=NAME"};
  }
  return std::unique_ptr<Format>(std::make_unique<TemplateFormat>(lead, std::move(pieces)));
}

}  // namespace penstock::replay
