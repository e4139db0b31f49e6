// The W3C extended log file format, as IIS and CloudFront write it.

#include "base/text.hpp"
#include "replay/logs/format.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t npos = std::string_view::npos;

constexpr std::string_view fields_directive = "#Fields:";
constexpr std::array<std::string_view, 7> directives{
    fields_directive, "#Version:", "#Software:", "#Date:", "#Start-Date:", "#End-Date:", "#Remark:"};

// Returns the line from its directive on, which leaves out a collector's prefix, or else nothing.
std::string_view find_directive(std::string_view line) {
  const std::size_t start = line.starts_with('#') ? 0 : line.find(" #");
  const std::string_view rest = start == npos ? "" : trim(line.substr(start));
  const bool is_known =
      std::ranges::any_of(directives, [&](std::string_view name) { return rest.starts_with(name); });
  return is_known ? rest : "";
}

// IIS writes the spaces of a forwarding chain as `+`, and CloudFront as `%20`.
std::string_view with_spaces(std::string_view chain, LineFields& fields) {
  if (chain.find(',') == npos) {
    return chain;
  }
  std::string decoded;
  append_percent_decoded(decoded, chain);
  std::ranges::replace(decoded, '+', ' ');
  return fields.keep(decoded);
}

class W3cFormat final : public Format {
 public:
  explicit W3cFormat(const FieldMap& field_map) : field_map_(field_map), time_(field_map.bind("time")) {}

  Match read(std::string_view line, LineFields& fields) override {
    // An entry is tried first, since a client could send a header that looks like a directive.
    if (!line.starts_with('#') && split(trim(line))) {
      offer(fields);
      return Match::entry;
    }
    const std::string_view directive = find_directive(line);
    if (directive.starts_with(fields_directive)) {
      read_columns(directive.substr(fields_directive.size()));
    }
    return directive.empty() ? Match::none : Match::directive;
  }

 private:
  struct Column {
    Bindings bindings;
    bool holds_clients = false;
  };

  void read_columns(std::string_view text) {
    std::string spaced(text);
    std::ranges::replace(spaced, '\t', ' ');
    columns_.clear();
    date_column_ = npos;
    time_column_ = npos;
    for (std::string_view names = trim(spaced); !names.empty(); names = trim(names)) {
      const std::string_view name = take_until(names, ' ');
      Column column;
      if (name == "date") {
        date_column_ = columns_.size();
      } else if (name == "time") {
        time_column_ = columns_.size();
      } else {
        column.bindings = field_map_.bind(name);
      }
      column.holds_clients = std::ranges::any_of(column.bindings, [](const Binding& binding) {
        return binding.slot == client_slot || binding.slot == forwarded_slot;
      });
      columns_.push_back(std::move(column));
    }
    values_.resize(columns_.size());
  }

  // Fills `values_` from the right, so that a collector's prefix is what is left over.
  bool split(std::string_view line) {
    const char separator = line.find('\t') != npos ? '\t' : ' ';
    for (std::size_t i = values_.size(); i-- > 0;) {
      if (line.empty()) {
        return false;
      }
      values_[i] = take_last(line, separator);
    }
    if (values_.empty()) {
      return false;
    }
    std::string_view first = values_.front();
    values_.front() = take_last(first, ' ');
    // A line with other columns than the directive names has something else in the date's place.
    return date_column_ == npos || (values_[date_column_].size() == 10 && values_[date_column_][4] == '-');
  }

  void offer(LineFields& fields) {
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      fields.offer(columns_[i].bindings,
                   columns_[i].holds_clients ? with_spaces(values_[i], fields) : values_[i]);
    }
    if (time_column_ != npos) {
      joined_ = date_column_ != npos ? values_[date_column_] : "";
      joined_ += ' ';
      joined_ += values_[time_column_];
      fields.offer(time_, fields.keep(trim(joined_)));
    }
  }

  const FieldMap& field_map_;
  Bindings time_;
  std::vector<Column> columns_;
  std::size_t date_column_ = npos;
  std::size_t time_column_ = npos;
  std::vector<std::string_view> values_;  // By column.
  std::string joined_;
};

}  // namespace

std::unique_ptr<Format> make_w3c_format(const FieldMap& field_map) {
  return std::make_unique<W3cFormat>(field_map);
}

}  // namespace penstock::replay
