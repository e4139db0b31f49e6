// The formats that a format string describes: a user's own, and those of known_formats.cpp.

#include "base/error.hpp"
#include "base/text.hpp"
#include "replay/logs/escapes.hpp"
#include "replay/logs/format.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t npos = std::string_view::npos;

// A variable, and the literal text after it.
struct Piece {
  Bindings bindings;
  std::string after;
  bool is_list = false;      // The value lists the upstreams that were tried: `a, b : c`.
  bool before_path = false;  // Nothing but the path's own slash ends it.
  bool (*accepts)(std::string_view value) = nullptr;  // Null if any value will do.
};

// A format string, cut at its variables.
struct Layout {
  std::string lead;
  std::vector<Piece> pieces;
};

Result<Layout> parse_layout(const FieldMap& field_map, std::string_view rest,
                            std::span<const ValueRule> rules = {}) {
  Layout layout{.lead = std::string(take_until(rest, '$')), .pieces = {}};
  std::vector<Piece>& pieces = layout.pieces;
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
      const auto rule = std::ranges::find(rules, name, &ValueRule::variable);
      pieces.back().accepts = rule != rules.end() ? rule->accepts : nullptr;
    }
  }
  if (!has_time) {
    return Error{"bad_format",
                 "--format has no time; it needs $msec, $time_iso8601 or $time_local, or --field time=NAME"};
  }
  return layout;
}

// A user's format. It describes the whole line, and any value may hold spaces.
class TemplateFormat final : public Format {
 public:
  explicit TemplateFormat(Layout layout) : lead_(std::move(layout.lead)), pieces_(std::move(layout.pieces)) {}

  Match read(std::string_view line, LineFields& fields) override {
    if (!line.starts_with(lead_)) {
      return Match::none;
    }
    line.remove_prefix(lead_.size());
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      const std::size_t end = end_of(i, line);
      if (end == npos) {
        return Match::none;
      }
      offer_unescaped(fields, pieces_[i].bindings, line.substr(0, end));
      line.remove_prefix(end + pieces_[i].after.size());
    }
    return Match::entry;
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

// A program's fixed format. Its unquoted values are single words, so a layout fits a line in only one place,
// and whatever comes before that place is a collector's prefix.
class FixedFormat final : public Format {
 public:
  FixedFormat(std::vector<Layout> layouts, bool has_escapes)
      : layouts_(std::move(layouts)), has_escapes_(has_escapes) {}

  Match read(std::string_view line, LineFields& fields) override {
    for (std::size_t skipped = 0; skipped <= max_prefix_words && !line.empty(); ++skipped) {
      for (const Layout& layout : layouts_) {
        if (split(layout, line)) {
          offer(layout, fields);
          return Match::entry;
        }
      }
      take_until(line, ' ');
    }
    return Match::none;
  }

 private:
  static constexpr std::size_t max_prefix_words = 32;

  // Fills `values_`, and returns whether the line starts with the layout.
  bool split(const Layout& layout, std::string_view line) {
    if (!line.starts_with(layout.lead)) {
      return false;
    }
    line.remove_prefix(layout.lead.size());
    values_.clear();
    std::string_view before = layout.lead;
    for (const Piece& piece : layout.pieces) {
      const bool is_enclosed = before.ends_with('"') || before.ends_with('[') || before.ends_with('{');
      const std::size_t end = is_enclosed ? end_of_enclosed(piece, line) : end_of_word(piece, line);
      if (end == npos || (piece.accepts != nullptr && !piece.accepts(line.substr(0, end)))) {
        return false;
      }
      values_.push_back(line.substr(0, end));
      line.remove_prefix(std::min(end + piece.after.size(), line.size()));
      before = piece.after;
    }
    return true;
  }

  [[nodiscard]] std::size_t end_of_enclosed(const Piece& piece, std::string_view line) const {
    // A bracket holds one value, so it ends at the first closing bracket or not at all.
    if (!piece.after.starts_with('"')) {
      const std::size_t end = line.find(piece.after.front());
      return end != npos && line.substr(end).starts_with(piece.after) ? end : npos;
    }
    const std::size_t end = has_escapes_ ? find_unescaped(line, piece.after) : line.find(piece.after);
    // HAProxy and syslog cut a long line short, so a layout's final quote may be missing.
    return end == npos && piece.after == "\"" ? line.size() : end;
  }

  static std::size_t end_of_word(const Piece& piece, std::string_view line) {
    const std::string_view word = line.substr(0, line.find(' '));
    const std::size_t end = piece.after == ":" ? word.rfind(':') : word.size();
    const bool fits =
        end != npos && end > 0 && word.find('"') == npos && line.substr(end).starts_with(piece.after);
    return fits ? end : npos;
  }

  void offer(const Layout& layout, LineFields& fields) const {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (has_escapes_) {
        offer_unescaped(fields, layout.pieces[i].bindings, values_[i]);
      } else {
        fields.offer(layout.pieces[i].bindings, values_[i]);
      }
    }
  }

  std::vector<Layout> layouts_;
  bool has_escapes_;
  std::vector<std::string_view> values_;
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

std::unique_ptr<Format> make_text_format(const FieldMap& field_map, const TextFormat& description) {
  std::vector<Layout> layouts;
  for (const std::string_view text : description.layouts) {
    // A layout fails only if --field names a time that it lacks. No line can then be read in that layout.
    if (Result<Layout> layout = parse_layout(field_map, text, description.rules)) {
      layouts.push_back(*std::move(layout));
    }
  }
  return std::make_unique<FixedFormat>(std::move(layouts), description.has_backslash_escapes);
}

Result<std::unique_ptr<Format>> make_template_format(const FieldMap& field_map, std::string_view log_format) {
  std::string text = format_string_of(log_format);
  for (std::size_t at = 0; (at = text.find("\\t")) != npos;) {
    text.replace(at, 2, "\t");
  }
  ASSIGN_OR_RETURN(Layout layout, parse_layout(field_map, text));
  return std::unique_ptr<Format>(std::make_unique<TemplateFormat>(std::move(layout)));
}

}  // namespace penstock::replay
