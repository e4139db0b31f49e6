#include <fmt/core.h>
#include <utf8proc.h>

#include <array>
#include <charconv>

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

void offer(LineFields& filling, const Bindings& bindings, std::string_view value) {
  if (!bindings.empty()) {
    filling.offer(bindings, value.find('\\') == npos ? value : unescaped(value, filling.arena()));
  }
}

// Where `stop` first stands without a backslash before it.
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
  explicit CombinedFormat(const FieldMap& wanted)
      : wanted_(wanted),
        vhost_(wanted.bind("vhost")),
        client_(wanted.bind("remote_addr")),
        user_(wanted.bind("remote_user")),
        time_(wanted.bind("time_local")),
        request_(wanted.bind("request")),
        status_(wanted.bind("status")),
        later_{wanted.bind("body_bytes_sent"), wanted.bind("http_referer"), wanted.bind("http_user_agent")} {
    for (std::size_t number = 1; number <= max_extras; ++number) {
      later_.push_back(wanted.bind(fmt::format("extra{}", number)));
    }
    reads_on_ = wanted.slots() > builtin_slots ||
                std::ranges::any_of(later_, [](const Bindings& b) { return !b.empty(); });
  }

  bool read(std::string_view line, LineFields& filling) override {
    // A user's name may hold spaces and brackets, but no bare quote.
    const std::size_t time_end = line.find("] \"");
    const std::size_t time_start = line.substr(0, time_end).rfind('[');
    if (time_end == npos || time_start == npos || !read_who(line.substr(0, time_start), filling)) {
      return false;
    }
    filling.offer(time_, line.substr(time_start + 1, time_end - time_start - 1));
    line.remove_prefix(time_end + 3);
    const std::size_t request_end = find_unescaped(line, "\" ");
    if (request_end == npos) {
      return false;
    }
    offer(filling, request_, line.substr(0, request_end));
    line.remove_prefix(request_end + 2);
    const std::string_view status = take_until(line, ' ');
    filling.offer(status_, status);
    for (std::size_t i = 0; reads_on_ && i < later_.size() && !line.empty(); ++i) {
      read_later(line, later_[i], filling);
    }
    return status == "-" || (status.size() <= 3 && parse_digits(status));
  }

 private:
  static constexpr std::size_t max_extras = 32;
  static constexpr std::size_t max_named = 256;

  // `client ident user `, where anything may come first: a virtual host, a collector's prefix, earlier hops.
  bool read_who(std::string_view who, LineFields& filling) const {
    who = trim(who);
    std::size_t end = who.find(" - ");
    if (end == npos) {  // Its ident is no dash.
      end = who.find(' ');
      const std::size_t second_end = who.find(' ', end + 1);
      end = end != npos && second_end != npos &&
                    net::IpAddress::parse(who.substr(end + 1, second_end - end - 1))
                ? second_end
                : end;
    }
    const std::size_t user_start = end == npos ? npos : who.find(' ', end + 1);
    if (user_start == npos) {
      return false;
    }
    offer(filling, user_, who.substr(user_start + 1) == "\"\"" ? "" : who.substr(user_start + 1));
    std::string_view before = who.substr(0, end);
    std::string_view client = take_last(before, ' ');
    if (!before.empty() && before.find_first_of(" ,") == npos) {
      if (!net::IpAddress::parse(client) && net::IpAddress::parse(before)) {
        std::swap(client, before);
      }
      filling.offer(vhost_, before);
    }
    filling.offer(client_, client);
    return true;
  }

  // A word, a quoted text, or either after `name=`.
  void read_later(std::string_view& line, const Bindings& by_place, LineFields& filling) {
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
    value = value.find('\\') == npos ? value : unescaped(value, filling.arena());
    filling.offer(by_place, value);
    if (!name.empty()) {
      if (named_.size() >= max_named) {
        named_.clear();
      }
      const auto known = named_.find(name);
      filling.offer(known != named_.end() ? known->second : named_[std::string(name)] = extra_bindings(name),
                    value);
    }
  }

  // What the format itself supplies is never taken from an extra.
  [[nodiscard]] Bindings extra_bindings(std::string_view name) const {
    Bindings bindings = wanted_.bind(name);
    std::erase_if(bindings, [](const Binding& binding) {
      return binding.slot != time_slot && binding.slot <= query_slot && binding.rank > 0;
    });
    return bindings;
  }

  const FieldMap& wanted_;
  Bindings vhost_, client_, user_, time_, request_, status_;
  std::vector<Bindings> later_;
  StringMap<Bindings> named_;
  bool reads_on_ = false;
};

class TemplateFormat final : public Format {
 public:
  struct Piece {
    Bindings bindings;
    std::string after;
    bool is_list = false;      // Of the upstreams that were tried: `a, b : c`.
    bool before_path = false;  // Nothing but the path's own slash ends it.
  };

  TemplateFormat(std::string lead, std::vector<Piece> pieces)
      : lead_(std::move(lead)), pieces_(std::move(pieces)) {}

  bool read(std::string_view line, LineFields& filling) override {
    if (!line.starts_with(lead_)) {
      return false;
    }
    line.remove_prefix(lead_.size());
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      const std::size_t end = end_of(i, line);
      if (end == npos) {
        return false;
      }
      offer(filling, pieces_[i].bindings, line.substr(0, end));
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
std::string string_of(std::string_view directive) {
  directive = trim(directive);
  if (!directive.starts_with("log_format") && !directive.starts_with('\'')) {
    return std::string(directive);
  }
  std::string joined;
  for (std::size_t at = 0; (at = directive.find_first_of("'\"#")) != npos;) {
    if (directive[at] == '#') {
      take_until(directive = directive.substr(at), '\n');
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

std::unique_ptr<Format> make_combined_format(const FieldMap& wanted) {
  return std::make_unique<CombinedFormat>(wanted);
}

Result<std::unique_ptr<Format>> make_template_format(const FieldMap& wanted, std::string_view log_format) {
  std::string text = string_of(log_format);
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
    Bindings bindings = wanted.bind(name);
    const bool before_path = after.empty() && (rest.starts_with("request_uri") || rest.starts_with("uri"));
    if (after.empty() && !rest.empty() && !bindings.empty() && name != "uri" && !before_path) {
      return Error{"bad_format",
                   fmt::format("--format has nothing between ${} and the next variable, so the two cannot "
                               "be told apart",
                               printable(name))};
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
