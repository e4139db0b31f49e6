#include <fmt/core.h>

#include "base/text.hpp"
#include "replay/logs/escapes.hpp"
#include "replay/logs/format.hpp"
#include "replay/logs/sender.hpp"

namespace penstock::replay {
namespace {

constexpr std::size_t npos = std::string_view::npos;

// The standard library's rfind() compares one byte at a time, and this search runs on every line.
std::size_t find_last(std::string_view text, char wanted) {
  const void* const found = text.empty() ? nullptr : ::memrchr(text.data(), wanted, text.size());
  return found != nullptr ? static_cast<std::size_t>(static_cast<const char*>(found) - text.data()) : npos;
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
