#include "base/text.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <vector>

namespace penstock {
namespace {

constexpr std::size_t max_quoted_bytes = 80;
constexpr std::size_t max_listed_choices = 20;

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::size_t decode(std::string_view text, utf8proc_int32_t& character) {
  const auto size = static_cast<utf8proc_ssize_t>(std::min<std::size_t>(text.size(), 4));
  return static_cast<std::size_t>(
      std::max<utf8proc_ssize_t>(utf8proc_iterate(bytes_of(text), size, &character), 0));
}

bool is_blank(utf8proc_int32_t character) {
  if (character < 0x80) {
    return character == 0 || character == ' ' || (character >= '\t' && character <= '\r');
  }
  const utf8proc_category_t category = utf8proc_category(character);
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP || character == 0x85 || character == 0x200b || character == 0xfeff;
}

// Swapping two neighbours counts as one edit, since it is the commonest slip in typing.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](std::size_t i, std::size_t j) { return to_lower(a[i - 1]) == to_lower(b[j - 1]); };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  std::vector<std::size_t> above = row;
  std::vector<std::size_t> two_above = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j - 1] + (same(i, j) ? 0 : 1), above[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// Whether the character could control a terminal, reorder text or end a line.
bool is_hidden(utf8proc_int32_t character) {
  const utf8proc_category_t category = utf8proc_category(character);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP ||
         (character & 0xfffe) == 0xfffe;
}

}  // namespace

bool is_word(std::string_view text, std::string_view marks) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return is_letter(c) || is_digit(c) || marks.find(c) != std::string_view::npos;
  });
}

std::string with_line_feeds(std::string text) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') {
      text[i] = '\n';
    }
  }
  return text;
}

std::string lowered(std::string_view text) {
  std::string out(text);
  std::ranges::transform(out, out.begin(), to_lower);
  return out;
}

std::string_view take_last(std::string_view& text, char separator) {
  const std::size_t at = text.rfind(separator);
  const std::string_view tail = at == std::string_view::npos ? text : text.substr(at + 1);
  text = text.substr(0, at == std::string_view::npos ? 0 : at);
  return tail;
}

std::optional<std::int64_t> parse_digits(std::string_view text) {
  std::int64_t number = 0;
  if (text.empty() || !is_digit(text.front())) {
    return std::nullopt;
  }
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(&text.front(), end, number);
  return error == std::errc{} && stop == end ? std::optional{number} : std::nullopt;
}

std::string with_commas(std::int64_t number) {
  const auto bits = static_cast<std::uint64_t>(number);
  const std::uint64_t magnitude = number < 0 ? 0 - bits : bits;
  return fmt::format("{}{}", number < 0 ? "-" : "", fmt::group_digits(magnitude));
}

void append_percent_encoded(std::string& out, std::string_view text, bool (*needs_escape)(char)) {
  while (!text.empty()) {
    const auto plain = static_cast<std::size_t>(std::ranges::find_if(text, needs_escape) - text.begin());
    out += text.substr(0, plain);
    if (plain < text.size()) {
      out += fmt::format("%{:02X}", static_cast<unsigned char>(text[plain]));
    }
    text.remove_prefix(std::min(plain + 1, text.size()));
  }
}

void append_percent_decoded(std::string& out, std::string_view text) {
  const std::size_t plain = std::min(text.find('%'), text.size());
  out += text.substr(0, plain);
  text.remove_prefix(plain);
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16).ptr == &text[i + 1] + 2) {
      out += static_cast<char>(byte);
      i += 2;
    } else {
      out += text[i];
    }
  }
}

std::size_t utf8_length(std::string_view text) {
  utf8proc_int32_t character = 0;
  return decode(text, character);
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = static_cast<unsigned char>(text.front()) < 0x80 ? 1 : utf8_length(text);
    if (length == 0) {
      return false;
    }
    text.remove_prefix(length);
  }
  return true;
}

void fold_case(std::string& text) {
  // Composing sorts combining marks in quadratic time, so long text is only folded.
  constexpr std::size_t max_composed_bytes = 1024;
  if (!is_ascii(text)) {
    const int compose = text.size() <= max_composed_bytes ? UTF8PROC_COMPOSE : 0;
    utf8proc_uint8_t* folded = nullptr;
    const utf8proc_ssize_t size =
        utf8proc_map(bytes_of(text), static_cast<utf8proc_ssize_t>(text.size()), &folded,
                     static_cast<utf8proc_option_t>(UTF8PROC_CASEFOLD | UTF8PROC_STABLE | compose));
    const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(folded, &std::free);
    if (size >= 0) {
      text.assign(reinterpret_cast<const char*>(folded), static_cast<std::size_t>(size));
      return;
    }
  }
  std::ranges::transform(text, text.begin(), to_lower);
}

std::string_view trim_unicode(std::string_view text) {
  std::size_t first = text.size();
  std::size_t end = text.size();
  for (std::size_t at = 0; at < text.size();) {
    utf8proc_int32_t character = 0;
    const std::size_t length = decode(text.substr(at), character);
    const std::size_t next = at + std::max<std::size_t>(length, 1);
    if (length == 0 || !is_blank(character)) {
      first = std::min(first, at);
      end = next;
    }
    at = next;
  }
  return text.substr(first, end - first);
}

std::string printable(std::string_view text, std::size_t max_bytes) {
  std::string out;
  while (!text.empty() && out.size() < max_bytes) {
    utf8proc_int32_t character = 0;
    const std::size_t length = decode(text, character);
    const bool hidden = length == 0 || is_hidden(character);
    if (hidden) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(hidden ? 1 : length);
  }
  return text.empty() ? out : out + "...";
}

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  while (true) {
    std::size_t plain = 0;
    while (plain < text.size() && text[plain] >= ' ' && text[plain] <= '~' && text[plain] != '"' &&
           text[plain] != '\\') {
      ++plain;
    }
    out += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) {
      break;
    }
    utf8proc_int32_t character = 0;
    const std::size_t length = decode(text, character);
    if (length > 1 && character <= 0xffff && is_hidden(character)) {
      out += fmt::format("\\u{:04x}", character);
    } else if (length != 1) {
      out += length == 0 ? "\ufffd" : text.substr(0, length);
    } else if (is_control(text.front())) {
      out += fmt::format("\\u{:04x}", static_cast<int>(text.front()));
    } else {
      out += {'\\', text.front()};
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  out += '"';
}

std::string printable_json(std::string_view json) {
  std::string out;
  while (!json.empty()) {
    utf8proc_int32_t character = 0;
    const std::size_t length = decode(json, character);
    if (length == 0 || (character <= 0xffff && is_hidden(character))) {
      out += fmt::format("\\u{:04x}", length == 0 ? 0xfffd : character);
    } else {
      out += json.substr(0, length);
    }
    json.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out;
}

std::string quote(std::string_view text) { return "'" + printable(text, max_quoted_bytes) + "'"; }

std::string_view nearest_word(std::string_view word, std::span<const std::string_view> choices) {
  std::string_view nearest;
  std::size_t least = word.size() < 5 ? 2 : 3;
  for (const std::string_view choice : choices) {
    const std::size_t distance = edit_distance(word.substr(0, max_quoted_bytes), choice);
    if (distance < least && distance < choice.size()) {
      least = distance;
      nearest = choice;
    }
  }
  return nearest;
}

std::string suggest(std::string_view word, std::span<const std::string_view> choices) {
  if (const std::string_view nearest = nearest_word(word, choices); !nearest.empty()) {
    return fmt::format("did you mean '{}'?", nearest);
  }
  if (choices.empty()) {
    return "there is none to choose from, so add it to the policy file";
  }
  std::string list;
  for (const std::string_view choice : choices.first(std::min(choices.size(), max_listed_choices))) {
    list += list.empty() ? "use one of: " : ", ";
    list += choice;
  }
  return choices.size() > max_listed_choices ? list + ", ..." : list;
}

}  // namespace penstock
