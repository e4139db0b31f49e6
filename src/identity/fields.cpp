#include "identity/fields.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "identity/json_field.hpp"

namespace penstock::identity {
namespace {

std::string_view unquoted(std::string_view text) {
  return text.size() >= 2 && text.front() == '"' && text.back() == '"' ? text.substr(1, text.size() - 2)
                                                                       : text;
}

// This is Laravel's test.
bool mentions_json(std::string_view content_type) {
  const std::string type = lowered(content_type);
  return type.find("/json") != std::string::npos || type.find("+json") != std::string::npos;
}

Media media_of(std::string_view content_type) {
  const std::string type = lowered(content_type.substr(0, content_type.find_first_of(";, \t")));
  if (type == "application/x-www-form-urlencoded") {
    return Media::form;
  }
  if (type == "multipart/form-data") {
    return Media::multipart;
  }
  return mentions_json(content_type) ? Media::json : Media::other;
}

// Whether the body's bytes, as they are, are all that an app would parse.
bool is_plain(const http::Head& head, const Body& body) {
  const std::string_view type = head.value("Content-Type");
  return body.whole && !head.lists("Connection", "Content-Type") &&
         std::ranges::none_of(head.headers, [&](const http::Header& header) {
           return (same_variable(header.name, "Content-Type") && header.value != type) ||
                  (same_variable(header.name, "Content-Encoding") &&
                   !equal_ignoring_case(header.value, "identity"));
         });
}

// Parsers of multipart bodies differ on everything odd, so these accept only the regular form.

std::optional<std::string_view> boundary_of(std::string_view content_type) {
  constexpr std::string_view label = "boundary=";
  const std::string type = lowered(content_type);
  const std::size_t at = type.find("boundary");
  if (at == std::string::npos || type.compare(at, label.size(), label) != 0 ||
      !trim(std::string_view(type).substr(0, at)).ends_with(';')) {
    return std::nullopt;
  }
  std::string_view rest = content_type.substr(at + label.size());
  const std::string_view boundary = unquoted(take_until(rest, ';'));
  const bool regular =
      is_word(boundary, "'()+_-./:=?") && lowered(rest).find("boundary") == std::string::npos;
  return regular ? std::optional{boundary} : std::nullopt;
}

struct Disposition {
  std::string_view name;
  bool is_file = false;
};

// Parsers differ on where a file name with a backslash ends, which does no harm unless it holds another
// `name=`.
bool hides_name(std::string_view file_name) {
  std::string text = lowered(file_name);
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t'; });
  return text.find(";name=") != std::string::npos || text.find(";name*") != std::string::npos;
}

// `form-data; name="x"`, perhaps with a file name.
std::optional<Disposition> read_disposition(std::string_view text) {
  if (!equal_ignoring_case(trim(take_until(text, ';')), "form-data")) {
    return std::nullopt;
  }
  std::optional<std::string_view> name;
  bool is_file = false;
  while (!trim(text).empty()) {
    const std::string key = lowered(trim(take_until(text, '=')));
    if (key == "filename" && name && text.find('\\') != std::string_view::npos) {
      return hides_name(text) ? std::nullopt : std::optional{Disposition{*name, true}};
    }
    const bool quoted = text.starts_with('"');
    text.remove_prefix(quoted ? 1 : 0);
    const std::string_view value = take_until(text, quoted ? '"' : ';');
    const bool regular =
        quoted ? value.find('\\') == std::string_view::npos && trim(take_until(text, ';')).empty()
               : is_word(value, key == "filename*" ? "-_.%'!#$&+^`|~" : "-_.[]");
    if (!regular || (key != "filename" && key != "filename*" && (key != "name" || name))) {
      return std::nullopt;
    }
    name = key == "name" ? value : name;
    is_file = is_file || key == "filename";
  }
  return name ? std::optional{Disposition{*name, is_file}} : std::nullopt;
}

// Returns whether the part is regular.
bool read_part(std::string_view part, Collector& collector) {
  std::optional<Disposition> disposition;
  bool encoded = false;
  while (!part.starts_with("\r\n")) {
    std::string_view line = take_until(part, '\n');
    if (!line.ends_with('\r') ||
        std::ranges::count_if(line, [](char c) { return is_control(c) && c != '\t'; }) > 1) {
      return false;
    }
    const std::string_view name = take_until(line, ':');
    if (equal_ignoring_case(name, "Content-Disposition")) {
      if (std::exchange(disposition, read_disposition(trim(line))) || !disposition) {
        return false;
      }
    } else if (equal_ignoring_case(name, "Content-Transfer-Encoding")) {
      encoded = encoded || (!equal_ignoring_case(trim(line), "binary") && !trim(line).ends_with("bit"));
    } else if (!is_word(name, "-") || line.empty()) {
      return false;
    }
  }
  if (disposition && collector.wants(disposition->name)) {
    collector.values.all.emplace_back(part.substr(2));
    return !disposition->is_file && !encoded;
  }
  return disposition.has_value();
}

bool read_multipart(std::string_view content_type, std::string_view body, Collector& collector) {
  const std::optional<std::string_view> boundary = boundary_of(content_type);
  const std::string mark = "--" + std::string(boundary.value_or(""));
  body.remove_prefix(body.starts_with("\r\n") ? 2 : 0);
  if (!boundary || !body.starts_with(mark)) {
    return body.empty();
  }
  for (body.remove_prefix(mark.size()); body.starts_with("\r\n");) {
    const std::size_t end = body.find(mark);
    if (end == std::string_view::npos || end < 4 || body.substr(end - 2, 2) != "\r\n" ||
        !read_part(body.substr(2, end - 4), collector)) {
      return false;
    }
    body.remove_prefix(end + mark.size());
  }
  return trim(body) == "--";
}

}  // namespace

bool same_variable(std::string_view a, std::string_view b) {
  const auto fold = [](char c) { return is_letter(c) || is_digit(c) ? to_lower(c) : '-'; };
  return a.size() == b.size() && std::ranges::equal(a, b, {}, fold, fold);
}

Media media_of(const http::Head& head) {
  for (const http::Header& header : head.headers) {
    if (same_variable(header.name, "Content-Type") && media_of(header.value) != Media::other) {
      return media_of(header.value);
    }
  }
  // Symfony and Rack read a body with no type as a form.
  return head.value("Content-Type").empty() ? Media::form : Media::other;
}

Values in_cookies(const http::Head& head, std::string_view name) {
  Collector collector(name);
  collector.values.unclear = head.lists("Connection", "Cookie");
  for (const http::Header& header : head.headers) {
    for (std::string_view rest = equal_ignoring_case(header.name, "Cookie") ? header.value : "";
         !rest.empty();) {
      std::string_view pair = take_until(rest, ';');
      if (collector.wants(decoded(trim(take_until(pair, '=')), false))) {
        collector.values.all.push_back(decoded(unquoted(trim(pair)), false));
      }
    }
  }
  return collector.finish();
}

Values in_bearer(const http::Head& head) {
  constexpr std::string_view scheme = "bearer";
  Values values{.all = {}, .unclear = head.lists("Connection", "Authorization")};
  for (const http::Header& header : head.headers) {
    if (equal_ignoring_case(header.name, "Authorization")) {
      // Laravel finds the scheme anywhere in the header, takes its last one, and stops at a comma.
      const std::size_t at = lowered(header.value).rfind(std::string(scheme) + ' ');
      const bool by_tab =
          at == std::string::npos && lowered(header.value).starts_with(std::string(scheme) + '\t');
      const std::string_view token = at == std::string::npos && !by_tab
                                         ? ""
                                         : trim(header.value.substr((by_tab ? 0 : at) + scheme.size()));
      values.unclear = values.unclear || (at != std::string::npos && at != 0);
      values.all.emplace_back(token.substr(0, token.find_first_of(", \t")));
    }
  }
  return values;
}

Values in_form(const http::Head& head, const Body& body, std::string_view name) {
  const Media media = media_of(head);
  Collector collector(name);
  if (media == Media::form || media == Media::multipart) {
    collector.values.unclear = !is_plain(head, body) || mentions_json(head.value("Content-Type"));
  }
  if (media == Media::form) {
    collector.read_pairs(body.bytes);
  } else if (media == Media::multipart &&
             !read_multipart(head.value("Content-Type"), body.bytes, collector)) {
    collector.values.unclear = true;
  }
  return collector.finish();
}

Values in_json(const http::Head& head, const Body& body, std::string_view path) {
  const std::string_view start = trim(body.bytes.substr(body.bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
  // Python also reads JSON in UTF-16, which has a NUL in its first bytes.
  const bool wide = body.bytes.substr(0, 4).find('\0') != std::string_view::npos;
  if (!start.starts_with('{')) {
    const bool encoded = (wide || !is_plain(head, {})) && media_of(head) == Media::json;
    return {.all = {}, .unclear = encoded || (start.empty() && !body.whole)};
  }
  identity::JsonField found = identity::find_json_field(body.bytes, path, true);
  const bool disputed =
      !found.values.empty() && identity::find_json_field(body.bytes, path, false).values.empty();
  return {.all = std::move(found.values),
          .unclear = !found.readable || found.misshapen || !is_plain(head, body),
          .disputed = disputed};
}

}  // namespace penstock::identity
