#include "policy/attribute.hpp"

#include "base/text.hpp"
#include "policy/path.hpp"

namespace penstock::policy {

void clean_value(AttributeId id, const Attribute& attribute, std::string& value) {
  if (value.empty()) {
    return;
  }
  if (id == method_attribute) {
    std::ranges::transform(value, value.begin(), to_upper);
  } else if (id == host_attribute) {
    clean_host(value);
  } else if (id == path_attribute) {
    std::string cleaned;
    clean_path(path_of(value), cleaned);
    value = std::move(cleaned);
  }
  if (attribute.fold_case) {
    value = std::string(trim_unicode(value));
    fold_case(value);
  }
}

void append_escaped(std::string& out, std::string_view value, const Fingerprinter& fingerprinter,
                    bool secret) {
  if (!secret && value.size() <= max_plain_value_bytes && all_between(value, '-', 'z')) {
    out += value;
    return;
  }
  if (secret || value.size() > max_plain_value_bytes || !is_utf8(value)) {
    out += '#';
    fingerprinter.append(out, value);
    return;
  }
  // A leading '#' would read as a hash.
  if (value.starts_with('#')) {
    out += "%23";
    value.remove_prefix(1);
  }
  append_percent_encoded(
      out, value, [](char c) { return c == '%' || c == ',' || c == '{' || c == '}' || is_control(c); });
}

}  // namespace penstock::policy
