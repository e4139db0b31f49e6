#include "frontends/admin/given_attributes.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace penstock::server::admin {
namespace {

using Form = GivenAttribute::Form;

constexpr std::string_view name_marks = "_-.";
constexpr std::string_view separators = ", \t";

GivenAttribute typed(std::string_view name, std::string_view value) {
  return {.name = std::string(name),
          .value = std::string(value),
          .form = is_hash(value) ? Form::hash : Form::literal};
}

// A misspelt name also starts a pair, so that it gets advice, and what follows it is never shown as a value.
bool starts_with_pair(std::string_view text, const std::vector<std::string_view>& names) {
  const std::size_t end = text.find('=');
  const std::string_view name = text.substr(0, end);
  return end != std::string_view::npos && is_word(name, name_marks) && !nearest_word(name, names).empty();
}

// Returns the value at the front of `text`, and leaves the next pair there.
std::string_view take_value(std::string_view& text, const std::vector<std::string_view>& names) {
  std::size_t end = text.find_first_of(separators);
  std::size_t next = text.find_first_not_of(separators, end);
  while (next != std::string_view::npos && !starts_with_pair(text.substr(next), names)) {
    end = text.find_first_of(separators, next);
    next = text.find_first_not_of(separators, end);
  }
  const std::string_view value = next == std::string_view::npos ? text : text.substr(0, end);
  text.remove_prefix(std::min(next, text.size()));
  return value;
}

}  // namespace

bool is_hash(std::string_view text) {
  constexpr std::size_t digits = 32;
  return text.size() == 1 + digits && text.starts_with('#') &&
         text.find_first_not_of("0123456789abcdef", 1) == std::string_view::npos;
}

Result<std::vector<GivenAttribute>> parse_subject(std::string_view subject) {
  std::vector<GivenAttribute> attributes;
  if (subject == "global") {
    return attributes;
  }
  do {
    std::string_view part = take_until(subject, ',');
    const bool has_value = part.find('=') != std::string_view::npos;
    const std::string_view name = take_until(part, '=');
    if (!has_value || !is_word(name, name_marks) || (part.starts_with('#') && !is_hash(part))) {
      return Error{"bad_request",
                   "'subject' is not one that Penstock wrote; give it as it is shown, like tenant=acme, or "
                   "give 'attributes'"};
    }
    GivenAttribute& attribute = attributes.emplace_back(
        GivenAttribute{std::string(name), "", is_hash(part) ? Form::hash : Form::clean});
    append_percent_decoded(attribute.value, part);
  } while (!subject.empty());
  return attributes;
}

Result<std::vector<GivenAttribute>> parse_query(std::string_view query,
                                                const std::vector<std::string_view>& names) {
  query = trim(query);
  std::vector<GivenAttribute> attributes;
  if (query.empty()) {
    return Error{"bad_request",
                 "there is nothing to look up; give a value, pairs like tenant=acme, or global"};
  }
  if (query == "global") {
    return attributes;
  }
  if (!starts_with_pair(query, names)) {
    return std::vector{typed("", query)};
  }
  while (!query.empty()) {
    const std::string_view name = take_until(query, '=');
    const std::string_view value = take_value(query, names);
    attributes.push_back(value.empty() ? GivenAttribute{std::string(name), "", Form::clean}
                                       : typed(name, value));
  }
  // An empty value says that the attribute is absent, as in a context, and so names nobody by itself.
  if (std::ranges::count(attributes, "", &GivenAttribute::value) == std::ssize(attributes)) {
    return make_error("bad_attribute", "attribute {} is blank; give a value", quote(attributes.front().name));
  }
  return attributes;
}

}  // namespace penstock::server::admin
